// All that the library exports. Each handler turns a problem into an error of XLA's.
#include <new>

#include "adaboost.h"
#include "binning.h"
#include "boosting.h"
#include "decomposition.h"
#include "dual_ascent.h"
#include "growing.h"
#include "lasso.h"
#include "newton_step.h"
#include "out_of_bag.h"
#include "predicting.h"

namespace jaxclass {
namespace {

template <class Real>
struct Bin {
  static void run(const Call& call, Threads& threads) {
    threads.each(call.lanes(), [&](size_t number) {
      Lane lane = call.lane<Real>(number);
      Matrix<Real> X(lane);
      Array<const Real> weight = lane.input<Real>({int64_t(X.n)});
      int32_t bins = lane.number<int32_t>();
      int32_t categories = lane.number<int32_t>();
      require(bins >= 0 && categories >= 0, "a count is negative");
      int64_t entries = X.sparse_entries();
      Dimensions sizes = {int64_t(X.n), int64_t(X.d), entries, bins, categories, sizeof(Real)};
      Array<uint8_t> memory = lane.output<uint8_t>({kAny, Table::kAlignment});
      Table table(memory.data, sizes);
      require(table.bytes == memory.shape[0] * Table::kAlignment, "the table has the wrong size");
      Binning<Real>(X, weight.data, sizes, table, threads).run();
    });
  }
};

// A kernel whose lanes share no work, and which expects its results to begin as zeros.
template <template <class> class Work>
struct ByLane {
  template <class Real>
  struct Kernel {
    static void run(const Call& call, Threads& threads) {
      call.zero_results();
      threads.each(call.lanes(), [&](size_t number) {
        Lane lane = call.lane<Real>(number);
        Work<Real>(lane).run(threads);
      });
    }
  };
};

template <class Real>
struct Predict {
  static void run(const Call& call, Threads& threads) {
    std::deque<Prediction<Real>> lanes = read_lanes<Real, Prediction<Real>>(call);
    auto groups = grouped(all_of(lanes), &Prediction<Real>::has_rows_of);
    threads.each(groups.size(), [&](size_t group) { predict(groups[group], threads); });
  }
};

// It only copies a count. As any call does, it ends the program after Ctrl-C.
template <class Real>
struct Heed {
  static void run(const Call& call, Threads&) {
    for (size_t number = 0; number < call.lanes(); ++number) {
      Lane lane = call.lane<Real>(number);
      lane.output<int32_t>({})[0] = lane.number<int32_t>();
    }
  }
};

template <template <class> class Kernel>
ffi::Error handle(ffi::ThreadPool pool, ffi::RunId run, ffi::RemainingArgs inputs,
                  ffi::RemainingRets outputs) {
  try {
    Threads threads(pool, run.run_id);
    threads.check_for_interrupt();
    Call call(inputs, outputs);
    call.in_double() ? Kernel<double>::run(call, threads) : Kernel<float>::run(call, threads);
    return ffi::Error::Success();
  } catch (const interrupts::Interrupted&) {
    return {ffi::ErrorCode::kCancelled, "Ctrl-C ended a kernel of jaxclass"};
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "a kernel of jaxclass ran out of memory"};
  } catch (const std::exception& problem) {
    return ffi::Error::InvalidArgument(std::string("a kernel of jaxclass refused its call: ") +
                                       problem.what());
  }
}

auto any_arrays() {
  return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Ctx<ffi::RunId>().RemainingArgs().RemainingRets();
}

}  // namespace
}  // namespace jaxclass

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxclass_bin, jaxclass::handle<jaxclass::Bin>, jaxclass::any_arrays());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxclass_grow, jaxclass::handle<jaxclass::ByLane<jaxclass::Growing>::Kernel>,
                              jaxclass::any_arrays());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxclass_boost, jaxclass::handle<jaxclass::ByLane<jaxclass::Boosting>::Kernel>,
                              jaxclass::any_arrays());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxclass_out_of_bag,
                              jaxclass::handle<jaxclass::ByLane<jaxclass::OutOfBag>::Kernel>,
                              jaxclass::any_arrays());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxclass_adaboost,
                              jaxclass::handle<jaxclass::ByLane<jaxclass::AdaBoosting>::Kernel>,
                              jaxclass::any_arrays());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxclass_predict, jaxclass::handle<jaxclass::Predict>, jaxclass::any_arrays());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxclass_kernel_svm, jaxclass::handle<jaxclass::Decomposition>,
                              jaxclass::any_arrays());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxclass_lasso, jaxclass::handle<jaxclass::Lasso>, jaxclass::any_arrays());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxclass_newton_step,
                              jaxclass::handle<jaxclass::ByLane<jaxclass::NewtonStep>::Kernel>,
                              jaxclass::any_arrays());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxclass_dual_ascent, jaxclass::handle<jaxclass::DualAscent>,
                              jaxclass::any_arrays());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxclass_heed, jaxclass::handle<jaxclass::Heed>, jaxclass::any_arrays());

extern "C" {

size_t jaxclass_table_bytes(const jaxclass::Dimensions* sizes) {
  return jaxclass::Table(nullptr, *sizes).bytes;
}

void jaxclass_hear_interrupts() { jaxclass::interrupts::listen(); }

// Of the sources that this was built from.
uint32_t jaxclass_checksum() { return JAXCLASS_CHECKSUM; }
}

#pragma GCC visibility pop

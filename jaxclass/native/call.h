// The boundary with XLA: the arrays of a call, lane by lane, with their types and shapes checked.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <stdexcept>
#include <string>

#include "xla/ffi/api/ffi.h"

namespace jaxclass {

namespace ffi = xla::ffi;

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

constexpr int64_t kAny = -1;  // As the length of an axis.
using Shape = std::initializer_list<int64_t>;

template <class T>
struct Array {
  T* data = nullptr;
  std::array<int64_t, 3> shape = {1, 1, 1};

  T& operator[](size_t index) const { return data[index]; }
  bool operator==(const Array& other) const { return data == other.data; }
};

// Its arrays are taken one after another, in the order in which Python passes them.
class Lane {
 public:
  // `axes` are those that `vmap` put first. An array has the length 1 on any that it does not vary along.
  Lane(ffi::RemainingArgs inputs, ffi::RemainingRets outputs, ffi::Span<const int64_t> axes, int64_t number)
      : inputs_(inputs), outputs_(outputs), axes_(axes), number_(number) {}

  template <class T>
  Array<const T> input(Shape shape) {
    auto buffer = inputs_.get<ffi::AnyBuffer>(inputs_taken_++);
    require(buffer.has_value(), "it has too few arguments");
    Array<T> array = own_part<T>(*buffer, shape);
    return {array.data, array.shape};
  }

  template <class T>
  T number() {
    return input<T>({})[0];
  }

  template <class T>
  Array<T> output(Shape shape) {
    auto buffer = outputs_.get<ffi::AnyBuffer>(outputs_taken_++);
    require(buffer.has_value(), "it has too few results");
    return own_part<T>(**buffer, shape);
  }

 private:
  template <class T>
  Array<T> own_part(const ffi::AnyBuffer& buffer, Shape shape) const {
    auto lengths = buffer.dimensions();
    require(buffer.element_type() == ffi::DataType(ffi::internal::NativeTypeToCApiDataType<T>()),
            "an array has the wrong type");
    require(lengths.size() == axes_.size() + shape.size(), "an array has the wrong number of axes");

    Array<T> array;
    int64_t stride = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      int64_t wanted = shape.begin()[axis];
      array.shape[axis] = lengths[axes_.size() + axis];
      require(wanted == kAny || wanted == array.shape[axis], "an array has the wrong shape");
      stride *= array.shape[axis];
    }
    array.data = static_cast<T*>(buffer.untyped_data());
    int64_t rest = number_;
    for (size_t axis = axes_.size(); axis-- > 0;) {
      require(lengths[axis] == 1 || lengths[axis] == axes_[axis], "an array has the wrong number of lanes");
      array.data += rest % lengths[axis] * stride;
      stride *= lengths[axis];
      rest /= axes_[axis];
    }
    return array;
  }

  ffi::RemainingArgs inputs_;
  ffi::RemainingRets outputs_;
  ffi::Span<const int64_t> axes_;
  int64_t number_;
  size_t inputs_taken_ = 0;
  size_t outputs_taken_ = 0;
};

// Take at once the pages that are about to be written, which is quicker than a fault for each.
inline void claim_pages([[maybe_unused]] void* begin, [[maybe_unused]] size_t bytes) {
#ifdef MADV_POPULATE_WRITE
  constexpr size_t kWorthACall = 1 << 16;
  if (bytes < kWorthACall) return;
  size_t before = reinterpret_cast<uintptr_t>(begin) % sysconf(_SC_PAGESIZE);
  madvise(static_cast<char*>(begin) - before, before + bytes, MADV_POPULATE_WRITE);
#endif
}

// For memory that is read here and there, where finding the pages would take longer than reading them.
inline void prefer_large_pages([[maybe_unused]] void* begin, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kWorthACall = 1 << 22;
  if (bytes < kWorthACall) return;
  size_t before = reinterpret_cast<uintptr_t>(begin) % sysconf(_SC_PAGESIZE);
  madvise(static_cast<char*>(begin) - before, before + bytes, MADV_HUGEPAGE);
#endif
}

// Every call's first argument is a scalar in the type of its real numbers.
class Call {
 public:
  Call(ffi::RemainingArgs inputs, ffi::RemainingRets outputs) : inputs_(inputs), outputs_(outputs) {
    require(inputs.size() > 0 && outputs.size() > 0, "it has no arguments or no results");
    ffi::AnyBuffer example = *inputs.get<ffi::AnyBuffer>(0);
    auto lengths = result(0).dimensions();
    require(example.dimensions().size() <= lengths.size(), "its results have too few axes");
    axes_ = {lengths.begin(), example.dimensions().size()};
    in_double_ = example.element_type() == ffi::DataType::F64;
  }

  bool in_double() const { return in_double_; }

  size_t lanes() const {
    size_t count = 1;
    for (int64_t length : axes_) count *= length;
    return count;
  }

  template <class Real>
  Lane lane(size_t number) const {
    Lane lane(inputs_, outputs_, axes_, number);
    lane.number<Real>();
    return lane;
  }

  // On Linux, a page of a large result then takes no memory until it is written.
  void zero_results() const {
    for (size_t index = 0; index < outputs_.size(); ++index) {
      char* begin = static_cast<char*>(result(index).untyped_data());
      size_t bytes = result(index).size_bytes();
      if (bytes > 0 && !release_pages(begin, bytes)) std::memset(begin, 0, bytes);
    }
  }

 private:
  static constexpr size_t kWorthReleasing = 1 << 20;

  ffi::AnyBuffer result(size_t index) const { return **outputs_.get<ffi::AnyBuffer>(index); }

  static bool release_pages([[maybe_unused]] char* begin, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
    if (bytes < kWorthReleasing) return false;
    size_t page = sysconf(_SC_PAGESIZE);
    size_t before = page - reinterpret_cast<uintptr_t>(begin) % page;
    size_t after = (bytes - before) % page;
    std::memset(begin, 0, before);
    std::memset(begin + bytes - after, 0, after);
    return madvise(begin + before, bytes - before - after, MADV_DONTNEED) == 0;
#else
    return false;
#endif
  }

  ffi::RemainingArgs inputs_;
  ffi::RemainingRets outputs_;
  ffi::Span<const int64_t> axes_;
  bool in_double_;
};

}  // namespace jaxclass

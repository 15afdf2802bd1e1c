// Sequential minimal optimization within a working set. `solvers/decomposition.py` is the definition.
#pragma once

#include "pairs.h"

namespace jaxclass {

template <class Real>
class WorkingSet {
 public:
  static constexpr size_t kMost = 512;  // Rows. Their block of the Gram matrix stays in cache.

  WorkingSet(Pairs<Real>& pairs, KernelOfPairs<Real> kernel) : pairs_(pairs), kernel_(kernel) {}

  std::vector<uint32_t> rows;
  std::vector<double> beta;  // Of `rows`, once it has been improved.

  void choose(std::vector<uint32_t> chosen, Threads& threads) {
    if (chosen == rows) return;
    rows = std::move(chosen);
    size_t count = rows.size();
    width_ = rounded_up(count, Pairs<Real>::kPanel) + 16;  // A power of two would crowd one set of the cache.
    block_.resize(count * width_);
    states_.assign(count, kInTheCache);
    ready_.clear();
    unready_.resize(count);
    std::iota(unready_.begin(), unready_.end(), 0);
    if (pairs_.has_room_for_all()) pairs_.fetch(rows.data(), count, spare_, threads);
    std::vector<uint32_t> lacking;
    std::vector<Real*> targets;
    for (size_t place = 0; place < count; ++place) {
      gathered_[place] = pairs_.own[rows[place]];
      if (pairs_.kept(rows[place])) continue;
      states_[place] = kPaired;
      lacking.push_back(rows[place]);
      targets.push_back(&block_[place * width_]);
    }
    kernel_.apply(gathered_, count, own_);
    pairs_.compute_among(lacking, rows, targets, threads);
  }

  Real own(size_t place) const { return own_[place]; }

  // Move weight to the steepest row from the partner that gains most, until the violation is `reduction`
  // times what it was. It gives the steps taken.
  // The arguments are of all rows. Slopes are taken about `middle`, which keeps their digits.
  size_t improve(const double* all_beta, const double* slope, const double* low, const double* high,
                 double middle, Real reduction) {
    size_t count = rows.size();
    beta.resize(count);
    auto set_beta = [&](size_t place, double value) {
      beta[place] = value;
      no_rise_[place] = value < high[rows[place]] ? 0 : kBarred;
      no_fall_[place] = value > low[rows[place]] ? 0 : kBarred;
    };
    for (size_t place = 0; place < count; ++place) {
      set_beta(place, all_beta[rows[place]]);
      slope_[place] = slope[rows[place]] - middle;
    }
    size_t i = steepest_after(own_, own_, 0);
    Real enough = 0;
    size_t step = 0;
    for (; step < 4 * kMost && no_rise_[i] == 0; ++step) {
      const Real* of_i = kernel_row(i);
      auto [j, violation] = best_partner(i, of_i);
      if (step == 0) enough = std::max(violation * reduction, 2 * kEpsilon<Real>);
      double room = high[rows[i]] - beta[i];
      double stock = beta[j] - low[rows[j]];
      double amount = std::min({double(slope_[i] - slope_[j]) / curvature(i, j, of_i), room, stock});
      if (!(violation > enough && amount > 0)) break;
      set_beta(i, amount == room ? high[rows[i]] : beta[i] + amount);
      set_beta(j, amount == stock ? low[rows[j]] : beta[j] - amount);
      i = steepest_after(of_i, kernel_row(j), amount);
    }
    return step;
  }

 private:
  using Rank = std::make_signed_t<KeyOf<Real>>;
  enum State : uint8_t { kInTheCache, kPaired, kReady };
  static constexpr Real kBarred = std::numeric_limits<Real>::infinity();

  struct Partner {
    size_t place;
    Real violation;
  };

  // In the order of the values, but for their last digits, which hold the place. So one maximum of integers
  // finds a place, and that is a loop which compilers vectorize.
  static JAXCLASS_INLINE Rank ranked(Real value, Rank place) {
    Rank bits = bits_as<Rank>(value);
    bits ^= bits < 0 ? std::numeric_limits<Rank>::max() : 0;
    return (bits & ~Rank(kMost - 1)) | place;
  }

  JAXCLASS_INLINE Real curvature(size_t i, size_t j, const Real* of_i) const {
    return std::max(own_[i] + own_[j] - 2 * of_i[j], kEpsilon<Real> * std::abs(own_[j]) + Real(1e-30));
  }

  JAXCLASS_VECTORIZED size_t steepest_after(const Real* __restrict of_i, const Real* __restrict of_j,
                                            Real amount) {
    Rank best = std::numeric_limits<Rank>::min();
    for (Rank place = 0, count = rows.size(); place < count; ++place) {
      slope_[place] -= amount * (of_i[place] - of_j[place]);
      best = std::max(best, ranked(slope_[place] - no_rise_[place], place));
    }
    return best & (kMost - 1);
  }

  JAXCLASS_VECTORIZED Partner best_partner(size_t i, const Real* of_i) const {
    Rank best = 0;
    Rank violation = 0;
    for (Rank place = 0, count = rows.size(); place < count; ++place) {
      Real lead = slope_[i] - slope_[place] - no_fall_[place];
      lead = lead > 0 ? lead : 0;
      violation = std::max(violation, bits_as<Rank>(lead));
      best = std::max(best, ranked(lead * lead / curvature(i, place, of_i), place));
    }
    return {size_t(best & (kMost - 1)), bits_as<Real>(violation)};
  }

  const Real* kernel_row(size_t place) {
    Real* values = &block_[place * width_];
    if (states_[place] == kReady) return values;
    const Real* all = states_[place] == kPaired ? nullptr : pairs_.kept(rows[place]);
    for (size_t index = 0; index < unready_.size(); ++index)
      gathered_[index] = all ? all[rows[unready_[index]]] : values[unready_[index]];
    alignas(64) Real found[kMost];
    kernel_.apply(gathered_, unready_.size(), found);
    for (size_t index = 0; index < unready_.size(); ++index) values[unready_[index]] = found[index];
    for (uint16_t other : ready_) values[other] = block_[other * width_ + place];  // Nearer than the pairs.
    unready_.erase(std::lower_bound(unready_.begin(), unready_.end(), place));
    ready_.push_back(place);
    states_[place] = kReady;
    return values;
  }

  Pairs<Real>& pairs_;
  KernelOfPairs<Real> kernel_;
  size_t width_ = 0;
  Packs<Real> block_, spare_;
  std::vector<State> states_;
  std::vector<uint16_t> ready_, unready_;
  alignas(64) Real gathered_[kMost];
  alignas(64) Real own_[kMost];
  alignas(64) Real slope_[kMost];
  alignas(64) Real no_rise_[kMost];
  alignas(64) Real no_fall_[kMost];
};

}  // namespace jaxclass

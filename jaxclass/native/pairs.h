// The squared distances or inner products of all pairs of rows, from which every gamma makes its kernel.
// A row of them is computed when it is first needed, and kept while there is room.
#pragma once

#include "threads.h"
#include "vectors.h"

namespace jaxclass {

enum class Pairing : int32_t { kGiven, kDistances, kProducts };

// Rows of X in panels, each of which holds the values of kPanel rows feature by feature.
template <class Real>
struct Panels {
  static constexpr size_t kPanel = 32;

  Packs<Real> values;
  size_t d = 0;

  void resize(size_t rows, size_t features) {
    d = features;
    values.assign(rounded_up(rows, kPanel) * d, 0);
  }

  size_t place(size_t row, size_t feature) const {
    return (row / kPanel * d + feature) * kPanel + row % kPanel;
  }
};

constexpr size_t kSources = 4;  // Rows that are paired with a panel at once.

// Each sum goes through the features in order, so a pair has one value wherever it is computed.
template <class Real, bool kDifferences>
JAXCLASS_VECTORIZED void pair_with_panel(const Real* sources, const Real* panel, size_t d, Real* sums) {
  constexpr size_t kPanel = Panels<Real>::kPanel;
  constexpr size_t kWidth = 2 * kRegisterBytes / sizeof(Real);  // The totals then take eight registers.
  using Pack = PackOf<Real, kWidth>;
  for (size_t first = 0; first < kPanel; first += kWidth) {
    Pack totals[kSources];
    for (size_t feature = 0; feature < d; ++feature) {
      Pack others = Pack::at(panel + feature * kPanel + first);
#pragma GCC unroll 4
      for (size_t source = 0; source < kSources; ++source) {
        Real own = sources[source * d + feature];
        totals[source] += kDifferences ? (others - own) * (others - own) : others * own;
      }
    }
#pragma GCC unroll 4
    for (size_t source = 0; source < kSources; ++source)
      Pack::at(sums + source * kPanel + first) = totals[source];
  }
}

template <class Real>
class Pairs {
 public:
  static constexpr size_t kPanel = Panels<Real>::kPanel;

  // Of these `rows` of X * scale + shift. A given X is the Gram matrix itself, and all its rows count.
  Pairs(Pairing pairing, Array<const Real> X, const Real* scale, const Real* shift,
        const std::vector<uint32_t>& rows, size_t cache_bytes)
      : size(rows.size()), stride(rounded_up(size, kPanel)), own(size, 0), pairing_(pairing), kept_(size) {
    if (pairing == Pairing::kGiven) {
      for (size_t row = 0; row < size; ++row) {
        kept_[row].values = &X[row * size];
        own[row] = X[row * size + row];
      }
      return;
    }
    size_t d = X.shape[1];
    panels_.resize(size, d);
    for (size_t row = 0; row < size; ++row) {
      for (size_t feature = 0; feature < d; ++feature) {
        Real value = X[rows[row] * d + feature] * scale[feature] + shift[feature];
        panels_.values[panels_.place(row, feature)] = value;
        if (pairing == Pairing::kProducts) own[row] += value * value;
      }
    }
    capacity_ = std::min(size, cache_bytes / (std::max(stride, kPanel) * sizeof(Real)));
    cache_.resize(capacity_ * stride);
  }

  const size_t size;
  const size_t stride;
  std::vector<Real> own;  // Of each row with itself.

  bool has_room_for_all() const { return capacity_ == size; }

  const Real* kept(uint32_t row) const { return kept_[row].values.load(std::memory_order_acquire); }

  // Where the pairs of each of `rows` now lie: in the cache, or else in `spare`.
  std::vector<const Real*> fetch(const uint32_t* rows, size_t count, Packs<Real>& spare, Threads& threads) {
    std::vector<const Real*> found(count);
    std::vector<uint32_t> lacking;
    std::vector<Real*> targets;
    std::vector<size_t> to_keep;
    spare.resize(count * stride);
    for (size_t index = 0; index < count; ++index) {
      if ((found[index] = kept(rows[index]))) continue;
      size_t slot = kept_[rows[index]].claimed.exchange(true) ? capacity_ : slots_taken_++;
      if (slot < capacity_) to_keep.push_back(index);
      lacking.push_back(rows[index]);
      targets.push_back(slot < capacity_ ? &cache_[slot * stride] : &spare[index * stride]);
      found[index] = targets.back();
    }
    compute(lacking, panels_, targets, threads);
    for (size_t index : to_keep) kept_[rows[index]].values.store(found[index], std::memory_order_release);
    return found;
  }

  // The pairs of each of `rows` with only the `others`.
  void compute_among(const std::vector<uint32_t>& rows, const std::vector<uint32_t>& others,
                     const std::vector<Real*>& targets, Threads& threads) const {
    if (rows.empty()) return;
    Panels<Real> few;
    few.resize(others.size(), panels_.d);
    for (size_t index = 0; index < others.size(); ++index) {
      for (size_t feature = 0; feature < few.d; ++feature)
        few.values[few.place(index, feature)] = panels_.values[panels_.place(others[index], feature)];
    }
    compute(rows, few, targets, threads);
  }

 private:
  static constexpr size_t kWorthATask = 1 << 21;  // Terms of sums.

  struct Kept {
    std::atomic<const Real*> values{nullptr};
    std::atomic<bool> claimed{false};
  };

  void compute(const std::vector<uint32_t>& rows, const Panels<Real>& others,
               const std::vector<Real*>& targets, Threads& threads) const {
    if (rows.empty()) return;
    size_t d = panels_.d;
    std::vector<Real> sources(rounded_up(rows.size(), kSources) * d);
    for (size_t index = 0; index < rows.size(); ++index) {
      for (size_t feature = 0; feature < d; ++feature)
        sources[index * d + feature] = panels_.values[panels_.place(rows[index], feature)];
    }
    auto pair = pairing_ == Pairing::kDistances ? pair_with_panel<Real, true> : pair_with_panel<Real, false>;
    size_t panels = others.values.size() / (kPanel * d);
    size_t each = 1 + kWorthATask / (sources.size() * kPanel);
    threads.each((panels + each - 1) / each, [&](size_t task) {
      Real sums[kSources * kPanel];
      for (size_t first = 0; first < rows.size(); first += kSources) {
        for (size_t panel = task * each; panel < std::min((task + 1) * each, panels); ++panel) {
          pair(&sources[first * d], &others.values[panel * kPanel * d], d, sums);
          for (size_t index = first; index < std::min(first + kSources, rows.size()); ++index)
            std::copy_n(sums + (index - first) * kPanel, kPanel, targets[index] + panel * kPanel);
        }
      }
    });
  }

  Pairing pairing_;
  Panels<Real> panels_;
  std::vector<Kept> kept_;
  Packs<Real> cache_;
  size_t capacity_ = 0;
  std::atomic<size_t> slots_taken_{0};
};

// exp(-gamma distance), or (gamma product + constant)^degree. A given value has 1, 0 and 1 for those.
template <class Real>
struct KernelOfPairs {
  Pairing pairing;
  Real gamma;
  Real constant;
  int32_t degree;

  JAXCLASS_VECTORIZED void apply(const Real* __restrict pairs, size_t count, Real* __restrict values) const {
    if (pairing == Pairing::kDistances) {
      Real rate = -gamma / kLogOfTwo;
      for (size_t index = 0; index < count; ++index) values[index] = power_of_two(rate * pairs[index]);
      return;
    }
    Real factor = gamma;
    Real offset = constant;
    for (size_t index = 0; index < count; ++index) values[index] = factor * pairs[index] + offset;
    for (int32_t power = 1; power < degree; ++power) {
      for (size_t index = 0; index < count; ++index) values[index] *= factor * pairs[index] + offset;
    }
  }

  // slope -= change * kernel, for some rows of pairs from their `first` column on.
  JAXCLASS_VECTORIZED void subtract(const Real* const* pairs, const double* changes, size_t rows,
                                    size_t first, size_t count, double* __restrict slope) const {
    size_t row = 0;
    // Memory is quicker in four streams.
    for (; pairing == Pairing::kDistances && row + 4 <= rows; row += 4) {
      Real rate = -gamma / kLogOfTwo;
      const Real* four[4] = {pairs[row], pairs[row + 1], pairs[row + 2], pairs[row + 3]};
      Real factors[4] = {Real(changes[row]), Real(changes[row + 1]), Real(changes[row + 2]),
                         Real(changes[row + 3])};
      for (size_t index = first; index < first + count; ++index) {
        auto term = [&](size_t k) __attribute__((always_inline)) {
          return factors[k] * power_of_two(rate * four[k][index]);
        };
        slope[index] -= (term(0) + term(1)) + (term(2) + term(3));
      }
    }
    constexpr size_t kAtOnce = 256;
    alignas(64) Real values[kAtOnce];
    for (; row < rows; ++row) {
      for (size_t begin = first; begin < first + count; begin += kAtOnce) {
        size_t some = std::min(kAtOnce, first + count - begin);
        apply(pairs[row] + begin, some, values);
        for (size_t index = 0; index < some; ++index) slope[begin + index] -= changes[row] * values[index];
      }
    }
  }
};

}  // namespace jaxclass

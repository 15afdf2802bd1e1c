// The columns of X over one fold's rows, unscaled, as coordinate descent reads them.
#pragma once

#include "matrix.h"
#include "vectors.h"

namespace jaxclass {

// A dense column in half the bytes, as origin + step * codes.
template <class Real>
struct Rounded {
  const int16_t* codes = nullptr;
  Real origin = 0;
  Real step = 0;
};

template <class Real>
struct ColumnView {
  const Real* values = nullptr;
  const uint32_t* rows = nullptr;  // Of the values, or null if it has every row.
  size_t count = 0;
  Rounded<Real> rounded = {};  // Only where the columns in use may outgrow the processor's cache.
};

// Columns of zeros that stay where they are. Their blocks double in size, until they are worth large pages.
template <class T>
class Shelf {
 public:
  T* take(size_t n) {
    if (blocks_.empty() || blocks_.back().size() + n > blocks_.back().capacity()) {
      size_t size = blocks_.empty() ? 16 * n : 2 * blocks_.back().capacity();
      blocks_.emplace_back().reserve(std::max(std::min(size, kLargestBlock), n));
    }
    Packs<T>& block = blocks_.back();
    block.resize(block.size() + n, 0);
    return block.data() + block.size() - n;
  }

 private:
  static constexpr size_t kLargestBlock = (8 << 20) / sizeof(T);
  std::vector<Packs<T>> blocks_;
};

template <class Real, class Sum>
JAXCLASS_VECTORIZED void add_multiple(const Real* __restrict values, size_t count, Sum factor,
                                      Sum* __restrict sums) {
  for (size_t index = 0; index < count; ++index) sums[index] += factor * values[index];
}

constexpr size_t kStreams = 8;  // Rows that are read at once. With prefetching, memory is quickest so.

template <class Real>
JAXCLASS_VECTORIZED void add_multiples(const Real* const* rows, size_t count, const double* factors,
                                       double* __restrict sums) {
  constexpr size_t kLine = 16;
  constexpr size_t kAhead = 16 * kLine;
  auto add = [&](size_t j) __attribute__((always_inline)) {
    auto pair = [&](size_t k) __attribute__((always_inline)) {
      return factors[k] * rows[k][j] + factors[k + 1] * rows[k + 1][j];
    };
    sums[j] += (pair(0) + pair(2)) + (pair(4) + pair(6));
  };
  size_t first = 0;
  for (; first + kAhead < count; first += kLine) {
    for (size_t k = 0; k < kStreams; ++k) __builtin_prefetch(rows[k] + first + kAhead);
#pragma GCC unroll 1
    for (size_t j = 0; j < kLine; ++j) add(first + j);
  }
  for (size_t j = first; j < count; ++j) add(j);
}

template <class Real>
JAXCLASS_VECTORIZED void add_squares(const Real* __restrict values, size_t count, double weight,
                                     double* __restrict sums) {
  for (size_t index = 0; index < count; ++index) sums[index] += weight * values[index] * values[index];
}

// A dense column is copied when it is first asked for. The column after the last is the intercept's.
template <class Real>
class Columns {
 public:
  Columns(const Features<Real>& X, const Real* weight) : X_(X) {
    for (uint32_t row = 0; row < X.n; ++row) {
      if (weight[row] > 0) rows.push_back(row);
    }
    n = rounded_up(rows.size(), kParts);
    ones_.assign(n, 1);
    if (X.is_sparse) {
      transpose();
    } else {
      copies_.resize(X.d);
    }
  }

  std::vector<uint32_t> rows;  // Those of X that have weight.
  size_t n;                    // Their count, with padding.

  ColumnView<Real> operator[](size_t feature) {
    if (feature == X_.d) return {ones_.data(), nullptr, n};
    if (X_.is_sparse) {
      size_t first = firsts_[feature];
      return {values_.data() + first, places_.data() + first, firsts_[feature + 1] - first};
    }
    if (!copies_[feature].values) copies_[feature] = copy_of(feature);
    return copies_[feature];
  }

  // X'u, for `outputs` vectors u, as [outputs, d].
  void pull_back(const double* u, size_t outputs, double* sums) const {
    size_t d = X_.d;
    std::fill_n(sums, outputs * d, 0);
    if (X_.is_sparse) {
      for (size_t output = 0; output < outputs; ++output) {
        for (size_t feature = 0; feature < d; ++feature) {
          double sum = 0;
          for (size_t entry = firsts_[feature]; entry < firsts_[feature + 1]; ++entry)
            sum += values_[entry] * u[output * n + places_[entry]];
          sums[output * d + feature] = sum;
        }
      }
      return;
    }
    for (size_t first = 0; first < rows.size(); first += kStreams) {
      const Real* some[kStreams];  // Past the last row, u is 0.
      for (size_t k = 0; k < kStreams; ++k)
        some[k] = X_.dense_row(rows[std::min(first + k, rows.size() - 1)]);
      for (size_t output = 0; output < outputs; ++output)
        add_multiples(some, d, u + output * n + first, sums + output * d);
    }
  }

  // Each column's root mean square.
  std::vector<double> magnitudes(const Real* weight) const {
    std::vector<double> sums(X_.d);
    for (uint32_t row : rows) {
      double share = weight[row];
      if (X_.is_sparse) {
        X_.each_entry(row, [&](size_t feature, Real value) { sums[feature] += share * value * value; });
      } else {
        add_squares(X_.dense_row(row), X_.d, share, sums.data());
      }
    }
    for (double& sum : sums) sum = std::sqrt(sum);
    return sums;
  }

 private:
  static constexpr size_t kCached = 1 << 20;  // Entries.
  static constexpr Real kLargestCode = 32000;

  ColumnView<Real> copy_of(size_t feature) {
    Real* copy = exact_.take(n);
    for (size_t place = 0; place < rows.size(); ++place) copy[place] = X_.dense_row(rows[place])[feature];
    bool is_worth_rounding = std::is_same_v<Real, float> && n * std::min(n, X_.d) > kCached;
    return {copy, nullptr, n, is_worth_rounding ? rounded(copy) : Rounded<Real>()};
  }

  JAXCLASS_VECTORIZED Rounded<Real> rounded(const Real* values) {
    size_t count = rows.size();
    Real origin = sum_of(values, count) / count;
    KeyOf<Real> farthest = 0;  // The bits of a distance, whose maximum vectorizes.
    for (size_t place = 0; place < count; ++place)
      farthest = std::max(farthest, bits_as<KeyOf<Real>>(std::abs(values[place] - origin)));
    Real step = bits_as<Real>(farthest) / kLargestCode;
    if (!std::isnormal(step)) return {};
    int16_t* codes = rounded_.take(n);
    for (size_t place = 0; place < count; ++place) {
      Real code = (values[place] - origin) / step;
      codes[place] = code + std::copysign(Real(0.5), code);
    }
    return {codes, origin, step};
  }

  void transpose() {
    firsts_.resize(X_.d + 1);
    for (uint32_t row : rows) X_.each_entry(row, [&](size_t feature, Real) { ++firsts_[feature + 1]; });
    std::partial_sum(firsts_.begin(), firsts_.end(), firsts_.begin());
    values_.resize(firsts_.back() + 1);
    places_.resize(firsts_.back() + 1);
    std::vector<size_t> next = firsts_;
    for (uint32_t place = 0; place < rows.size(); ++place) {
      X_.each_entry(rows[place], [&](size_t feature, Real value) {
        values_[next[feature]] = value;
        places_[next[feature]++] = place;
      });
    }
  }

  const Features<Real>& X_;
  Packs<Real> ones_;
  std::vector<ColumnView<Real>> copies_;
  Shelf<Real> exact_;
  Shelf<int16_t> rounded_;
  std::vector<size_t> firsts_;
  Scratch<Real> values_;
  Scratch<uint32_t> places_;
};

}  // namespace jaxclass

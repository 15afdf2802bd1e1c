// The columns of X over one fold's rows, unscaled, as coordinate descent reads them.
#pragma once

#include "matrix.h"
#include "vectors.h"

namespace jaxclass {

template <class Real>
struct ColumnView {
  const Real* values;
  const uint32_t* rows;  // Of the values, or null if it has every row.
  size_t count;
};

template <class Real, class Sum>
JAXCLASS_VECTORIZED void add_multiple(const Real* __restrict values, size_t count, Sum factor,
                                      Sum* __restrict sums) {
  for (size_t index = 0; index < count; ++index) sums[index] += factor * values[index];
}

template <class Real>
JAXCLASS_VECTORIZED void add_four_multiples(const Real* const* rows, size_t count, const double* factors,
                                            double* __restrict sums) {
  const Real *a = rows[0], *b = rows[1], *c = rows[2], *d = rows[3];
  for (size_t j = 0; j < count; ++j)
    sums[j] += (factors[0] * a[j] + factors[1] * b[j]) + (factors[2] * c[j] + factors[3] * d[j]);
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
    if (!copies_[feature]) {
      Real* copy = room_for_a_column();
      for (size_t place = 0; place < rows.size(); ++place) copy[place] = X_.dense_row(rows[place])[feature];
      copies_[feature] = copy;
    }
    return {copies_[feature], nullptr, n};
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
    for (size_t first = 0; first < rows.size(); first += 4) {
      const Real* four[4];  // Past the last row, u is 0.
      for (size_t k = 0; k < 4; ++k) four[k] = X_.dense_row(rows[std::min(first + k, rows.size() - 1)]);
      for (size_t output = 0; output < outputs; ++output)
        add_four_multiples(four, d, u + output * n + first, sums + output * d);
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
  static constexpr size_t kLargestBlock = (8 << 20) / sizeof(Real);

  // Zeros. Blocks of columns double in size, until they are worth large pages.
  Real* room_for_a_column() {
    if (kept_.empty() || kept_.back().size() + n > kept_.back().capacity()) {
      size_t size = kept_.empty() ? 16 * n : 2 * kept_.back().capacity();
      kept_.emplace_back().reserve(std::max(std::min(size, kLargestBlock), n));
    }
    Packs<Real>& block = kept_.back();
    block.resize(block.size() + n, 0);
    return block.data() + block.size() - n;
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
  std::vector<const Real*> copies_;
  std::vector<Packs<Real>> kept_;
  std::vector<size_t> firsts_;
  Scratch<Real> values_;
  Scratch<uint32_t> places_;
};

}  // namespace jaxclass

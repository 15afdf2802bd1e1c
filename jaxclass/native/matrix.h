// X as the kernels read it: dense, sparse or both, with each column scaled, and some the indicators of a
// category.
#pragma once

#include "call.h"

namespace jaxclass {

// Its dense columns come first. Each sparse part after them has its own `chunks` and `row_scale`.
template <class Real>
struct Features {
  Array<const Real> numbers;    // [n, dense columns]
  Array<const Real> values;     // [chunks, width], where padding is 0.
  Array<const int32_t> column;  // Of each sparse value.
  Array<const int32_t> chunks;  // [parts * n, 2]: where each sparse row begins and ends.
  Array<const Real> row_scale;  // [parts * n]
  Array<const Real> scale;
  bool is_sparse;  // In whole or in part.
  size_t n;
  size_t d;

  explicit Features(Lane& lane) {
    numbers = lane.input<Real>({kAny, kAny});
    values = lane.input<Real>({kAny, kAny});
    column = lane.input<int32_t>({values.shape[0], values.shape[1]});
    is_sparse = values.shape[0] > 0;
    chunks = lane.input<int32_t>({kAny, 2});
    row_scale = lane.input<Real>({chunks.shape[0]});
    scale = lane.input<Real>({is_sparse ? kAny : numbers.shape[1]});
    n = numbers.shape[0];
    d = scale.shape[0];
    require(n < (size_t(1) << 31) && d > 0, "X has too many rows, or no columns");
    require(size_t(numbers.shape[1]) <= d, "a dense column lies outside X");
    require(n == 0 || chunks.shape[0] % n == 0, "each sparse part needs all the rows");
  }

  bool operator==(const Features& other) const {
    return numbers == other.numbers && values == other.values && column == other.column &&
           chunks == other.chunks && row_scale == other.row_scale && scale == other.scale;
  }

  size_t sparse_rows() const { return chunks.shape[0]; }  // Of all parts together.

  const Real* dense_row(size_t row) const { return &numbers[row * d]; }

  size_t stored() const { return values.shape[0] * values.shape[1]; }

  // The most that `each_entry` visits over all rows, or 0 if X is dense.
  size_t sparse_entries() const { return is_sparse ? stored() + n * numbers.shape[1] : 0; }

  // Where a sparse row begins and ends among the values.
  std::pair<size_t, size_t> entries(size_t row) const {
    return {chunks[2 * row] * values.shape[1], chunks[2 * row + 1] * values.shape[1]};
  }

  // `visit(feature, value)` for each entry of a row that is not 0. Its `scale` is yet to be applied.
  template <class Visit>
  void each_entry(size_t row, Visit visit) const {
    size_t width = numbers.shape[1];
    for (size_t feature = 0; feature < width; ++feature) {
      if (numbers[row * width + feature] != 0) visit(feature, numbers[row * width + feature]);
    }
    for (size_t own = row; own < sparse_rows(); own += n) {
      int64_t begin = chunks[2 * own];
      int64_t last = chunks[2 * own + 1];
      require(0 <= begin && begin <= last && last <= values.shape[0], "a sparse row lies outside X");
      for (auto [entry, end] = entries(own); entry < end; ++entry) {
        if (values[entry] == 0) continue;
        require(size_t(column[entry]) < d, "a sparse column lies outside X");
        visit(size_t(column[entry]), values[entry] * row_scale[own]);
      }
    }
  }
};

template <class Real>
struct Matrix : Features<Real> {
  using Features<Real>::d;
  Array<const int32_t> category;  // 0 for a number; k for the kth of some neighbouring indicators.

  explicit Matrix(Lane& lane) : Features<Real>(lane), category(lane.input<int32_t>({int64_t(d)})) {
    for (size_t feature = 0; feature < d; ++feature) {
      int32_t number = category[feature];
      bool follows = number > 1 && feature > 0 && category[feature - 1] == number - 1;
      require(number == 0 || (!this->is_sparse && (number == 1 || follows)),
              "the categories are out of order");
    }
  }

  bool operator==(const Matrix& other) const {
    return Features<Real>::operator==(other) && category == other.category;
  }

  // How many features the column has that begins at this one.
  size_t span(size_t feature) const {
    size_t count = 1;
    while (feature + count < d && category[feature + count] > 1) ++count;
    return count;
  }
};

}  // namespace jaxclass

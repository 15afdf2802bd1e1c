// X as the kernels read it: dense or sparse, with each column scaled, and some the indicators of a category.
#pragma once

#include "call.h"

namespace jaxclass {

template <class Real>
struct Matrix {
  Array<const Real> values;     // [n, d]; or if X is sparse, [chunks, width], where padding is 0.
  Array<const int32_t> column;  // Of each sparse value.
  Array<const int32_t> chunks;  // [n, 2]: where each sparse row begins and ends.
  Array<const Real> row_scale;  // Of a sparse X.
  Array<const Real> scale;
  Array<const int32_t> category;  // 0 for a number; k for the kth of some neighbouring indicators.
  bool is_sparse;
  size_t n;
  size_t d;

  explicit Matrix(Lane& lane) {
    values = lane.input<Real>({kAny, kAny});
    column = lane.input<int32_t>({kAny, values.shape[1]});
    is_sparse = column.shape[0] > 0;
    chunks = lane.input<int32_t>({kAny, 2});
    row_scale = lane.input<Real>({chunks.shape[0]});
    scale = lane.input<Real>({is_sparse ? kAny : values.shape[1]});
    category = lane.input<int32_t>({scale.shape[0]});
    n = is_sparse ? chunks.shape[0] : values.shape[0];
    d = scale.shape[0];
    require(n < (size_t(1) << 31) && d > 0, "X has too many rows, or no columns");
    require(!is_sparse || column.shape[0] == values.shape[0], "a sparse X needs a column for each value");
    for (size_t feature = 0; feature < d; ++feature) {
      int32_t number = category[feature];
      bool follows = number > 1 && feature > 0 && category[feature - 1] == number - 1;
      require(number == 0 || (!is_sparse && (number == 1 || follows)), "the categories are out of order");
    }
  }

  bool operator==(const Matrix& other) const {
    return values == other.values && column == other.column && chunks == other.chunks &&
           row_scale == other.row_scale && scale == other.scale && category == other.category;
  }

  const Real* dense_row(size_t row) const { return &values[row * d]; }

  // `visit(feature, value)` for each entry of a sparse row. Its `scale` is yet to be applied.
  template <class Visit>
  void each_entry(size_t row, Visit visit) const {
    int64_t begin = chunks[2 * row];
    int64_t end = chunks[2 * row + 1];
    require(0 <= begin && end <= values.shape[0], "a sparse row lies outside X");
    for (int64_t entry = begin * values.shape[1]; entry < end * values.shape[1]; ++entry) {
      if (values[entry] == 0) continue;
      require(size_t(column[entry]) < d, "a sparse column lies outside X");
      visit(size_t(column[entry]), values[entry] * row_scale[row]);
    }
  }

  // How many features the column has that begins at this one.
  size_t span(size_t feature) const {
    size_t count = 1;
    while (feature + count < d && category[feature + count] > 1) ++count;
    return count;
  }
};

}  // namespace jaxclass

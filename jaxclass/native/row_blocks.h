// Some rows of X, as rules read them: scaled and shifted, with each category as one number.
#pragma once

#include "bits.h"
#include "matrix.h"

namespace jaxclass {

constexpr size_t kTile = 64;    // Rows whose values lie together, one feature after another.
constexpr size_t kAbreast = 8;  // So many do if X is very wide. They walk a tree together.
constexpr size_t kMostRows = 512;

template <class Real>
class RowBlock {
 public:
  size_t first = 0;
  size_t count = 0;     // The last tile's other rows hold older values.
  const size_t height;  // Of a tile.

  static size_t height_for(size_t d) { return d * kTile <= kLargestTile ? kTile : kAbreast; }
  static size_t rows_for(size_t d) {
    return std::clamp<size_t>(kEntries / d / height_for(d), 1, kMostRows / height_for(d)) * height_for(d);
  }

  RowBlock(const Matrix<Real>& X, const Real* shift)
      : height(height_for(X.d)), X_(X), shift_(shift), x_(rows_for(X.d) * X.d) {
    for (size_t feature = 0; feature < X.d; ++feature) {
      if (X.category[feature] == 1) categories_.push_back({feature, X.span(feature)});
    }
    for (size_t row = 0; row < rows_for(X.d); row += height) {
      for (size_t feature = 0; feature < X.d; ++feature)
        std::fill_n(&x_[start_of(row) + feature * height], height, X.is_sparse ? shift[feature] : 0);
    }
  }

  // Its first feature. The others follow at steps of `height`.
  const Real* row(size_t index) const { return &x_[start_of(index)]; }

  void load(size_t new_first) {
    for (size_t index = 0; index < count && X_.is_sparse; ++index) {
      X_.each_entry(first + index,
                    [&](size_t feature, Real) { x_[start_of(index) + feature * height] = shift_[feature]; });
    }
    first = new_first;
    count = std::min(rows_for(X_.d), X_.n - first);
    for (size_t index = 0; index < count; ++index) load_row(first + index, &x_[start_of(index)]);
  }

 private:
  static constexpr size_t kLargestTile = 1 << 20;
  static constexpr size_t kEntries = 1 << 17;

  struct Span {
    size_t first;
    size_t count;
  };

  size_t start_of(size_t row) const { return row / height * height * X_.d + row % height; }

  void load_row(size_t row, Real* x) const {
    const Real* scale = X_.scale.data;
    const Real* shift = shift_;
    if (X_.is_sparse) {
      return X_.each_entry(row, [&](size_t feature, Real value) {
        x[feature * height] = value * scale[feature] + shift[feature];
      });
    }
    const Real* given = X_.dense_row(row);
    auto value = [&](size_t feature) { return given[feature] * scale[feature] + shift[feature]; };
    size_t feature = 0;
    for (Span category : categories_) {
      for (; feature < category.first; ++feature) x[feature * height] = value(feature);
      int32_t code = 0;
      for (int32_t index = 0; index < int32_t(category.count); ++index)
        code = std::max(code, (value(feature + index) != 0) * (index + 1));
      x[feature * height] = code;
      feature += category.count;
    }
    for (; feature < X_.d; ++feature) x[feature * height] = value(feature);
  }

  const Matrix<Real>& X_;
  const Real* shift_;
  std::vector<Span> categories_;
  Scratch<Real> x_;
};

}  // namespace jaxclass

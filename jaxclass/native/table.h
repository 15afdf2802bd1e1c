// A fold's training rows as whole numbers, the codes, in the order of their values.
//
// It lies in one buffer of XLA's, so that a compiled loop can grow many trees from it.
#pragma once

#include "bits.h"
#include "call.h"

namespace jaxclass {

struct Column {
  uint32_t feature;  // Of X; for a category, its first indicator.
  uint32_t codes;    // How many there are for values. The next one stands for NaN.
  uint32_t common;   // The code of 0, which lists of entries leave out.
  bool is_set;       // The codes are categories, and have no order.
  bool has_missing;
  size_t first_cell;   // Each code has a cell in a histogram of all columns.
  size_t first_value;  // And a place among the lowest and highest values.

  size_t cells() const { return size_t(codes) + has_missing; }
  bool fits_a_byte() const { return cells() <= 256; }
};

// All that sets the size of a table.
struct Dimensions {
  int64_t n;
  int64_t d;
  int64_t sparse_entries;  // 0 for a dense X.
  int64_t bins;            // 0 for a code for each value.
  int64_t categories;      // The most of any column.
  int64_t real_bytes;

  size_t code_bytes() const { return bins > 0 && bins < 256 && categories < 256 ? 1 : 4; }
  size_t values_of(size_t entries) const {
    return bins > 0 ? std::min<size_t>(bins, entries + 1) : entries + 1;
  }
  // A dense X is listed too if no more than a quarter of its codes are uncommon.
  size_t most_listed() const { return sparse_entries ? sparse_entries : n * d / 4; }
};

class Table {
 public:
  struct Header {
    Dimensions dimensions;
    size_t rows;
    size_t columns;
    size_t cells;
    size_t entries;  // That a pass over all rows reads.
    bool has_rows_of_bytes;
    bool has_lists;
  };

  Header* header;
  Column* columns;
  uint32_t* row_of_X;
  uint8_t* by_column;   // For a dense X.
  uint8_t* by_row;      // If `has_rows_of_bytes`.
  size_t* list_begin;   // If `has_lists`: for each row, and one more.
  uint32_t* listed;     // The cells of each row's uncommon codes, in order.
  uint32_t* column_of;  // Each cell's.
  size_t bytes = 0;

  // Most of the room is for the worst case, and is never touched.
  Table(const uint8_t* memory, const Dimensions& sizes) : memory_(reinterpret_cast<uintptr_t>(memory)) {
    size_t n = sizes.n;
    size_t d = sizes.d;
    size_t dense_entries = sizes.sparse_entries ? 0 : n * d;
    size_t values = d * sizes.values_of(n);
    if (sizes.sparse_entries) values = std::min<size_t>(values, sizes.sparse_entries + d);
    header = take<Header>(1);
    columns = take<Column>(d);
    row_of_X = take<uint32_t>(n);
    lowest_ = take<uint8_t>(values * sizes.real_bytes);
    highest_ = sizes.bins ? take<uint8_t>(values * sizes.real_bytes) : lowest_;
    column_bytes_ = sizes.sparse_entries ? 0 : n * sizes.code_bytes();
    by_column = take<uint8_t>(d * column_bytes_);
    by_row = take<uint8_t>(std::max(dense_entries, 4 * sizes.most_listed()));
    listed = reinterpret_cast<uint32_t*>(by_row);
    list_begin = take<size_t>(n + 1);
    column_of = take<uint32_t>(std::min(values, sizes.most_listed()) + 3 * d);
    in_double_ = sizes.real_bytes == 8;
  }

  // One that `Binning` has filled.
  static Table in(Array<const uint8_t> buffer) {
    size_t bytes = buffer.shape[0] * buffer.shape[1];
    require(bytes >= sizeof(Header), "the table is too small");
    Table table(buffer.data, reinterpret_cast<const Header*>(buffer.data)->dimensions);
    require(table.bytes == bytes, "the table has the wrong size");
    return table;
  }

  // `by_row` holds one block of columns after another. The histograms of a block fit the first cache.
  static constexpr size_t kWidestBlock = 16;
  size_t block_width() const {
    size_t blocks = (header->columns + kWidestBlock - 1) / kWidestBlock;
    return (header->columns + blocks - 1) / blocks;
  }

  bool is_dense() const { return column_bytes_ > 0; }
  bool in_double() const { return in_double_; }

  template <class Real>
  Real* lowest_values(const Column& column) const {
    return reinterpret_cast<Real*>(lowest_) + column.first_value;
  }
  template <class Real>
  Real* highest_values(const Column& column) const {
    return reinterpret_cast<Real*>(highest_) + column.first_value;
  }

  double lowest(const Column& column, uint32_t code) const {
    if (code == column.codes) return NAN;
    return in_double_ ? lowest_values<double>(column)[code] : lowest_values<float>(column)[code];
  }
  double highest(const Column& column, uint32_t code) const {
    return in_double_ ? highest_values<double>(column)[code] : highest_values<float>(column)[code];
  }

  uint8_t* dense_bytes(size_t column) const { return by_column + column * column_bytes_; }

  // `use(codes)`, with a pointer to those of a dense column.
  template <class Use>
  void with_dense_codes(size_t column, Use use) const {
    uint8_t* codes = dense_bytes(column);
    columns[column].fits_a_byte() ? use(codes) : use(reinterpret_cast<uint32_t*>(codes));
  }

  // `use(code_of)`, where `code_of(row)` gives that of any column.
  template <class Use>
  void with_codes(size_t number, Use use) const {
    if (is_dense()) {
      with_dense_codes(number,
                       [&](auto* codes) { use([codes](uint32_t row) -> uint32_t { return codes[row]; }); });
      return;
    }
    const Column& column = columns[number];
    use([&](uint32_t row) -> uint32_t {
      const uint32_t* end = listed + list_begin[row + 1];
      const uint32_t* cell =
          std::lower_bound<const uint32_t*>(listed + list_begin[row], end, column.first_cell);
      return cell < end && *cell - column.first_cell < column.cells() ? *cell - column.first_cell
                                                                      : column.common;
    });
  }

  static constexpr size_t kAlignment = 64;

 private:
  template <class T>
  T* take(size_t count) {
    uintptr_t place = memory_ + bytes;
    bytes += (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
    return reinterpret_cast<T*>(place);
  }

  uintptr_t memory_;
  uint8_t* lowest_;
  uint8_t* highest_;
  size_t column_bytes_;
  bool in_double_;
};

}  // namespace jaxclass

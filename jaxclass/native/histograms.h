// A node's sums in every cell of every column, from one pass over its rows.
#pragma once

#include "table.h"
#include "target.h"
#include "threads.h"

namespace jaxclass {

using Histogram = Scratch<int64_t>;  // [cells, channels], or empty.

JAXCLASS_VECTORIZED inline void subtract(int64_t* __restrict whole, const int64_t* __restrict part,
                                         size_t count) {
  for (size_t index = 0; index < count; ++index) whole[index] -= part[index];
}

class Histograms {
 public:
  Histograms(const Table& table, const Target& target, Threads& threads)
      : table_(table), header_(*table.header), target_(target), threads_(threads) {}

  // Whether one for so many rows is quicker than taking `tried` columns one by one.
  bool pays(size_t rows, size_t tried) const {
    bool is_possible = (header_.has_rows_of_bytes || header_.has_lists) && size() <= kLargest;
    return is_possible && 4 * tried >= header_.columns &&
           (target_.is_newton() ? kNewtonsEntry : kClassesEntry) * entries_in(rows) >= size();
  }

  // Of these amounts, one for each row of the table, which add up to `total`.
  void fill(Histogram& histogram, Rows rows, const int64_t* amounts, const int64_t* total) const {
    clear(histogram);
    update(histogram, rows, amounts, total);
  }

  // Add these amounts to it. `total` is the sum after that.
  void update(Histogram& histogram, Rows rows, const int64_t* amounts, const int64_t* total) const {
    size_t parts =
        1 + std::min<size_t>(threads_.idle(), entries_in(rows.count) / (kWorthAThread + 2 * size()));
    std::vector<Histogram> others(parts - 1);
    threads_.each(parts, [&](size_t part) {
      if (part > 0) clear(others[part - 1]);
      size_t begin = rows.count * part / parts;
      Rows own = {rows.first + begin, rows.count * (part + 1) / parts - begin};
      add((part > 0 ? others[part - 1] : histogram).data(), own, amounts);
    });
    for (const Histogram& other : others) {
      for (size_t index = 0; index < other.size(); ++index) histogram[index] += other[index];
    }
    if (header_.has_lists) fill_common_cells(histogram, total);
  }

 private:
  static constexpr size_t kLargest = 1 << 23;
  // The cost of an entry by other ways, against that of a number in a histogram.
  static constexpr double kNewtonsEntry = 8;
  static constexpr double kClassesEntry = 2;
  static constexpr size_t kWorthAThread = 1 << 17;
  static constexpr size_t kAhead = 16;  // Rows, to be fetched while others are added.

  size_t size() const { return header_.cells * target_.channels; }
  double entries_in(size_t rows) const { return double(header_.entries) * rows / header_.rows; }

  void clear(Histogram& histogram) const {
    histogram.resize(size());
    std::memset(histogram.data(), 0, size() * sizeof(int64_t));
  }

  void add(int64_t* histogram, Rows rows, const int64_t* amounts) const {
    if (header_.has_lists) return add_lists(histogram, rows, amounts);
    for (size_t first = 0; first < header_.columns; first += table_.block_width()) {
      add_block<Table::kWidestBlock>(histogram, rows, amounts, first,
                                     std::min(table_.block_width(), header_.columns - first));
    }
  }

  void add_lists(int64_t* histogram, Rows rows, const int64_t* amounts) const {
    size_t channels = target_.channels;
    for (size_t place = 0; place < rows.count; ++place) {
      uint32_t row = rows.first[place];
      const uint32_t* later =
          table_.listed + table_.list_begin[rows.first[std::min(place + 2, rows.count - 1)]];
      for (size_t line = 0; line < 4; ++line) __builtin_prefetch(later + 16 * line);
      int64_t* cells = histogram + target_.channel_of(row);
      int64_t amount = amounts[row];
      const uint32_t* end = table_.listed + table_.list_begin[row + 1];
#pragma GCC unroll 4
      for (const uint32_t* cell = table_.listed + table_.list_begin[row]; cell < end; ++cell)
        cells[*cell * channels] += amount;
    }
  }

  // It is compiled for each width, so that a row takes no loop.
  template <size_t kWidth>
  void add_block(int64_t* histogram, Rows rows, const int64_t* amounts, size_t first, size_t width) const {
    if constexpr (kWidth > 1) {
      if (width < kWidth) return add_block<kWidth - 1>(histogram, rows, amounts, first, width);
    }
    size_t channels = target_.channels;
    int64_t* cells[kWidth];
    for (size_t index = 0; index < kWidth; ++index)
      cells[index] = histogram + table_.columns[first + index].first_cell * channels;
    const uint8_t* block = table_.by_row + first * header_.rows;
    auto add_rows = [&](auto cell_of) {
      for (size_t place = 0; place < rows.count; ++place) {
        size_t later = rows.first[std::min(place + kAhead, rows.count - 1)];
        __builtin_prefetch(block + later * kWidth);
        size_t row = rows.first[place];
        int64_t amount = amounts[row];
        auto cell = cell_of(row);
#pragma GCC unroll 16
        for (size_t index = 0; index < kWidth; ++index)
          cells[index][cell(block[row * kWidth + index])] += amount;
      }
    };
    if (target_.is_newton()) {
      add_rows([](size_t) { return [](size_t code) { return code; }; });
    } else {
      add_rows([&](size_t row) {
        return [=, label = target_.label[row]](size_t code) { return code * channels + label; };
      });
    }
  }

  void fill_common_cells(Histogram& histogram, const int64_t* total) const {
    size_t channels = target_.channels;
    for (size_t number = 0; number < header_.columns; ++number) {
      const Column& column = table_.columns[number];
      int64_t* cells = &histogram[column.first_cell * channels];
      for (size_t channel = 0; channel < channels; ++channel) {
        int64_t rest = total[channel];
        for (size_t cell = 0; cell < column.cells(); ++cell) rest -= cells[cell * channels + channel];
        cells[column.common * channels + channel] += rest;
      }
    }
  }

  const Table& table_;
  const Table::Header& header_;
  const Target& target_;
  Threads& threads_;
};

}  // namespace jaxclass

// Fill a Table from the rows of positive weight. `models/trees/bins.py` is the definition.
#pragma once

#include "matrix.h"
#include "table.h"
#include "threads.h"

namespace jaxclass {

template <class Code>
JAXCLASS_VECTORIZED void count_uncommon(const Code* __restrict codes, uint32_t common, size_t rows,
                                        uint32_t* __restrict counts) {
  for (size_t row = 0; row < rows; ++row) counts[row] += codes[row] != common;
}

template <class Real>
class Binning {
 public:
  Binning(const Matrix<Real>& X, const Real* weight, const Dimensions& sizes, Table& table, Threads& threads)
      : X_(X), sizes_(sizes), table_(table), header_(*table.header), threads_(threads) {
    header_ = {sizes, 0, 0, 0, 0, false, false};
    for (size_t row = 0; row < X.n; ++row) {
      if (!(weight[row] > 0)) continue;
      table.row_of_X[header_.rows++] = row;
      weight_.push_back(weight[row]);
      total_weight_ += weight[row];
    }
    for (size_t feature = 0; feature < X.d; feature += X.span(feature)) {
      require(int64_t(X.span(feature)) <= std::max<int64_t>(sizes.categories, 1),
              "a column has too many categories");
      table.columns[header_.columns++] = {uint32_t(feature), 1, 0, X.category[feature] > 0, false, 0, 0};
    }
  }

  void run() { X_.is_sparse ? from_sparse() : from_dense(); }

 private:
  using Key = KeyOf<Real>;
  using Entry = Keyed<Key>;  // Its key is that of a value other than 0, and later its code.

  static constexpr size_t kColumnsTogether = 16;  // A cache line of a dense row.
  static constexpr size_t kRowsTogether = 64;
  static constexpr double kBorderRounding = 1e-4;

  struct Work {
    Scratch<Entry> spare;
    std::vector<Key> distinct;
    std::vector<double> weight;
    Scratch<uint32_t> code;  // Of each distinct value.
  };

  void from_dense() {
    size_t rows = header_.rows;
    std::vector<size_t> uncommon(header_.columns);
    each_group_of_columns([&](size_t first, size_t last, Work& work) {
      size_t counts[kColumnsTogether] = {};
      Scratch<Entry> all((last - first) * (rows + 1));
      collect(first, last, all.data(), counts);
      for (size_t number = first; number < last; ++number) {
        Column& column = table_.columns[number];
        column.first_value = number * sizes_.values_of(X_.n);
        Entry* entries = all.data() + (number - first) * (rows + 1);
        size_t count = counts[number - first];
        if (column.is_set) {
          column.codes = X_.span(column.feature) + 1;
        } else {
          for (size_t index = 0; index < count; ++index)
            entries[index].key = sort_key(bits_as<Real>(entries[index].key));
          encode(column, entries, count, work);
        }
        table_.with_dense_codes(number, [&](auto* codes) {
          std::fill_n(codes, rows, column.common);
          for (size_t index = 0; index < count; ++index) codes[entries[index].row] = entries[index].key;
          uncommon[number] = rows - std::count(codes, codes + rows, column.common);
        });
      }
    });
    number_cells();

    size_t listed = 0;
    for (size_t count : uncommon) listed += count;
    bool bytes_suffice = std::all_of(table_.columns, table_.columns + header_.columns,
                                     [](const Column& column) { return column.fits_a_byte(); });
    header_.entries = rows * header_.columns;
    if (4 * listed <= header_.entries && header_.cells <= UINT32_MAX) {
      std::vector<uint32_t> lengths(rows);
      for (size_t number = 0; number < header_.columns; ++number) {
        table_.with_dense_codes(number, [&](auto* codes) {
          count_uncommon(codes, table_.columns[number].common, rows, lengths.data());
        });
      }
      write_lists(lengths, [&](size_t number, auto visit) {
        uint32_t common = table_.columns[number].common;
        Scratch<uint32_t> found(rows + 1);
        table_.with_dense_codes(number, [&](auto* codes) {
          size_t count = 0;
          for (size_t row = 0; row < rows; ++row) {
            found[count] = row;
            count += codes[row] != common;
          }
          for (size_t index = 0; index < count; ++index) visit(found[index], codes[found[index]]);
        });
      });
    } else if (bytes_suffice) {
      write_rows_of_bytes();
    }
  }

  // The entries of some columns, with room for all rows in each. A key is the bits of a value, or the number
  // of a category's indicator.
  void collect(size_t first, size_t last, Entry* entries, size_t* counts) const {
    size_t rows = header_.rows;
    for (size_t begin = 0; begin < rows; begin += kRowsTogether) {
      size_t end = std::min(begin + kRowsTogether, rows);
      const Real* x[kRowsTogether];
      for (size_t row = begin; row < end; ++row) {
        x[row - begin] = X_.dense_row(table_.row_of_X[row]);
        __builtin_prefetch(X_.dense_row(table_.row_of_X[std::min(row + kRowsTogether, rows - 1)]) +
                           table_.columns[last - 1].feature);
      }
      for (size_t number = first; number < last; ++number) {
        const size_t feature = table_.columns[number].feature;
        Entry* own = entries + (number - first) * (rows + 1);
        size_t count = counts[number - first];
        auto add_rows = [&](auto key_of) {
          for (size_t row = begin; row < end; ++row) {
            Key key = key_of(x[row - begin] + feature);
            own[count] = {key, uint32_t(row)};
            count += Key(key << 1) != 0;  // Either sign of 0.
          }
        };
        const Real* scale = &X_.scale[feature];
        if (table_.columns[number].is_set) {
          add_rows(
              [scale, span = X_.span(feature)](const Real* own) { return category_of(own, scale, span); });
        } else if (*scale != 0) {
          add_rows([factor = *scale](const Real* own) { return bits_as<Key>(Real(*own * factor)); });
        }
        counts[number - first] = count;
      }
    }
  }

  static int32_t category_of(const Real* x, const Real* scale, int32_t span) {
    int32_t found = 0;
    for (int32_t index = 0; index < span; ++index)
      found = std::max(found, (x[index] * scale[index] != 0) * (index + 1));
    return found;
  }

  void from_sparse() {
    auto each_value = [&](auto visit) {
      for (size_t row = 0; row < header_.rows; ++row) {
        X_.each_entry(table_.row_of_X[row], [&](size_t feature, Real value) {
          if (value * X_.scale[feature] != 0) visit(row, feature, value * X_.scale[feature]);
        });
      }
    };
    std::vector<size_t> begin(X_.d + 1);
    each_value([&](size_t, size_t feature, Real) { ++begin[feature + 1]; });
    size_t values = 0;
    for (size_t feature = 0; feature < X_.d; ++feature) {
      require(begin[feature + 1] <= header_.rows, "a sparse row has a column twice");
      table_.columns[feature].first_value = values;
      values += sizes_.values_of(begin[feature + 1]);
      begin[feature + 1] += begin[feature];
    }
    require(begin.back() <= sizes_.most_listed(), "a sparse X has more entries than its table has room for");
    Scratch<Entry> entries(begin.back());
    std::vector<size_t> end = begin;
    each_value([&](size_t row, size_t feature, Real value) {
      entries[end[feature]++] = {sort_key(value), uint32_t(row)};
    });

    each_group_of_columns([&](size_t first, size_t last, Work& work) {
      for (size_t number = first; number < last; ++number) {
        encode(table_.columns[number], entries.data() + begin[number], end[number] - begin[number], work);
      }
    });
    number_cells();
    require(header_.cells <= UINT32_MAX, "a sparse X has more than 2^32 distinct values");
    auto each_uncommon = [&](size_t number, auto visit) {
      for (size_t index = begin[number]; index < end[number]; ++index) {
        if (entries[index].key != table_.columns[number].common)
          visit(entries[index].row, entries[index].key);
      }
    };
    std::vector<uint32_t> lengths(header_.rows);
    for (size_t number = 0; number < header_.columns; ++number)
      each_uncommon(number, [&](size_t row, size_t) { ++lengths[row]; });
    write_lists(lengths, each_uncommon);
  }

  template <class Task>
  void each_group_of_columns(Task task) {
    size_t size = std::clamp<size_t>(header_.columns / 4, 1, X_.is_sparse ? 1024 : kColumnsTogether);
    threads_.each((header_.columns + size - 1) / size, [&](size_t group) {
      Work work;
      task(group * size, std::min(group * size + size, header_.columns), work);
    });
  }

  // Work out a column's codes, and put them in the place of its entries' keys.
  void encode(Column& column, Entry* entries, size_t count, Work& work) const {
    const Key zero = sort_key(Real(0));
    sort_by_key(entries, count, work.spare);
    size_t present = count;
    while (present > 0 && entries[present - 1].key == sort_key(Real(NAN))) --present;
    column.has_missing = present < count;

    work.distinct.clear();
    work.weight.clear();
    double zeros_weight = total_weight_;
    for (size_t index = 0; index < count; ++index) {
      double weight = sizes_.bins ? weight_[entries[index].row] : 0;
      zeros_weight -= weight;
      if (index >= present) continue;
      if (work.distinct.empty() || work.distinct.back() != entries[index].key) {
        work.distinct.push_back(entries[index].key);
        work.weight.push_back(0);
      }
      work.weight.back() += weight;
    }
    size_t zeros_place =
        std::lower_bound(work.distinct.begin(), work.distinct.end(), zero) - work.distinct.begin();
    bool has_zeros = count < header_.rows || present == 0;
    if (has_zeros) {
      work.distinct.insert(work.distinct.begin() + zeros_place, zero);
      work.weight.insert(work.weight.begin() + zeros_place, std::max(zeros_weight, 0.0));
    }

    merge_into_bins(column, work);
    column.common = has_zeros ? work.code[zeros_place] : 0;
    size_t place = 0;
    for (size_t index = 0; index < present; ++index) {
      while (work.distinct[place] != entries[index].key) ++place;
      entries[index].key = work.code[place];
    }
    for (size_t index = present; index < count; ++index) entries[index].key = column.codes;
  }

  void merge_into_bins(Column& column, Work& work) const {
    size_t count = work.distinct.size();
    bool merges = sizes_.bins > 0 && count > size_t(sizes_.bins);
    double span = -(work.weight.front() + work.weight.back()) / 2;
    for (double weight : work.weight) span += weight;

    Real* lowest = table_.lowest_values<Real>(column);
    Real* highest = table_.highest_values<Real>(column);
    work.code.resize(count);
    column.codes = 0;
    double weight_below = 0;
    double last_bin = -1;
    for (size_t place = 0; place < count; ++place) {
      double bin = place;
      if (merges && place > 0) {
        weight_below += (work.weight[place - 1] + work.weight[place]) / 2;
        double share = std::min((double(place) / (count - 1) + weight_below / span) / 2, 1.0);
        bin = std::ceil((1 - std::sqrt(1 - share) + std::sqrt(share)) * (sizes_.bins - 1) / 2 -
                        kBorderRounding);
      }
      Real value = value_of_key<Real>(work.distinct[place]);
      if (bin > last_bin) lowest[column.codes++] = value;
      last_bin = std::max(last_bin, bin);
      highest[column.codes - 1] = value;
      work.code[place] = column.codes - 1;
    }
  }

  void number_cells() {
    for (size_t number = 0; number < header_.columns; ++number) {
      table_.columns[number].first_cell = header_.cells;
      header_.cells += table_.columns[number].cells();
    }
  }

  // `each_uncommon(column, visit)` calls `visit(row, code)`.
  template <class Each>
  void write_lists(const std::vector<uint32_t>& lengths, Each each_uncommon) {
    size_t* begin = table_.list_begin;
    begin[0] = 0;
    for (size_t row = 0; row < header_.rows; ++row) begin[row + 1] = begin[row] + lengths[row];
    std::vector<size_t> end(begin, begin + header_.rows);
    for (size_t number = 0; number < header_.columns; ++number) {
      threads_.check_for_interrupt();
      const Column& column = table_.columns[number];
      each_uncommon(number,
                    [&](size_t row, size_t code) { table_.listed[end[row]++] = column.first_cell + code; });
      std::fill_n(table_.column_of + column.first_cell, column.cells(), number);
    }
    header_.entries = begin[header_.rows];
    header_.has_lists = true;
  }

  void write_rows_of_bytes() {
    size_t rows = header_.rows;
    for (size_t number = 0; number < header_.columns; ++number) {
      size_t first = number - number % table_.block_width();
      size_t width = std::min(table_.block_width(), header_.columns - first);
      uint8_t* own = table_.by_row + first * rows + (number - first);
      table_.with_dense_codes(number, [&](auto* codes) {
        for (size_t row = 0; row < rows; ++row) own[row * width] = codes[row];
      });
    }
    header_.has_rows_of_bytes = true;
  }

  const Matrix<Real>& X_;
  const Dimensions& sizes_;
  Table& table_;
  Table::Header& header_;
  Threads& threads_;
  std::vector<Real> weight_;  // Of the table's rows.
  double total_weight_ = 0;
};

}  // namespace jaxclass

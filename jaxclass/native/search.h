// A node's best cut in each column that it tries. Its sums by code come by whichever way is quickest.
#pragma once

#include "cuts.h"
#include "histograms.h"
#include "screen.h"

namespace jaxclass {

// The numbers below `count` in a random order, as `functional.draws.shuffled`.
class Shuffle {
 public:
  Shuffle(uint32_t seed, uint32_t count) : count_(count), rotation_(seed % count) {
    for (uint32_t swap = 0; swap < kSwaps; ++swap) {
      seeds_[swap] = derived_seed(seed, swap + 2);
      sums_[swap] = seeds_[swap] % count;
    }
  }

  // Those from the place `first` on.
  void fill(uint32_t first, size_t count, uint32_t* numbers) const {
    for (size_t index = 0; index < count; ++index) numbers[index] = wrapped(first + index + rotation_);
    for (uint32_t swap = 0; swap < kSwaps; ++swap) {
      for (uint32_t* number = numbers; number < numbers + count; ++number) {
        uint32_t partner = wrapped(sums_[swap] + count_ - *number);
        uint32_t swaps = -(derived_seed(seeds_[swap], std::max(*number, partner)) & 1);
        *number ^= (*number ^ partner) & swaps;
      }
    }
  }

 private:
  static constexpr uint32_t kSwaps = 6;

  uint32_t wrapped(uint32_t number) const { return std::min(number, number - count_); }

  uint32_t count_;
  uint32_t rotation_;
  uint32_t seeds_[kSwaps];
  uint32_t sums_[kSwaps];
};

using Entries = Scratch<Keyed<uint32_t>>;

// What a node may inherit of its rows, as its parent had to work it out: one or the other.
struct Summary {
  Histogram histogram;
  Entries entries;  // All that are listed, sorted by their cells.

  bool is_empty() const { return histogram.empty() && entries.empty(); }
};

// One thread's working memory.
class Search {
 public:
  Gains gains;
  Sweep sweep;
  std::vector<Cut> cuts;  // In the order in which their columns were drawn.

  // Unless it `keeps_all`, it leaves out cuts that cannot be the best.
  Search(const Table& table, const Target& target, Threads& threads, bool keeps_all)
      : gains(target),
        sweep(gains),
        table_(table),
        header_(*table.header),
        target_(target),
        threads_(threads),
        keeps_all_(keeps_all) {}

  // Try so many columns; and if none has a cut, more until one does.
  void run(Rows rows, const int64_t* sums, Summary& summary, size_t tried, uint32_t seed) {
    enter(rows, sums);
    is_drawn_ = tried < header_.columns;
    if (!is_drawn_) return visit(summary);

    Shuffle shuffle(seed, header_.columns);
    for (size_t done = 0; cuts.empty() && done < header_.columns; done += drawn_.size()) {
      drawn_.resize(std::min(std::max(tried, done), header_.columns - done));
      shuffle.fill(done, drawn_.size(), drawn_.data());
      raises_floor_ = !keeps_all_ && done == 0;
      visit(summary);
      if (done > 0 && !cuts.empty()) cuts.resize(1);
    }
  }

  void release() {
    entries_ = Entries();
    spare_ = Entries();
    own_items_ = Scratch<Item>();
    sweep.items = Scratch<Item>();
  }

  Item item_of(uint32_t code, uint32_t row) const {
    return {code, gains.own[target_.channel_of(row)], target_.amount[row]};
  }

 private:
  static constexpr size_t kWorthAThread = 1 << 18;  // Entries.

  size_t count() const { return is_drawn_ ? drawn_.size() : header_.columns; }
  uint32_t column_at(size_t place) const { return is_drawn_ ? drawn_[place] : place; }

  void enter(Rows rows, const int64_t* sums) {
    rows_ = rows;
    sums_ = sums;
    gains.enter(sums);
    cuts.clear();
    own_items_.clear();
    floor_ = -kInfinity;
    raises_floor_ = !keeps_all_;
  }

  // No later column could then be chosen.
  bool has_perfect_cut() const { return !keeps_all_ && !cuts.empty() && gains.is_perfect(cuts.back().gain); }

  void note_gain(double gain) {
    if (raises_floor_ && gain > gains.noise) floor_ = std::max(floor_, gains.floor_under(gain));
  }

  void visit(Summary& summary) {
    const Histogram& histogram = summary.histogram;
    if (!histogram.empty())
      return target_.is_newton() ? screen_histogram(histogram) : visit_histogram(histogram);
    bool lists_are_shorter = header_.has_lists && header_.entries < 2 * count() * header_.rows;
    if (!table_.is_dense() || lists_are_shorter) return visit_lists(is_drawn_ ? entries_ : summary.entries);

    size_t parts = std::min(count() - 1, rows_.count * count() / kWorthAThread);
    parts = 1 + (parts ? std::min<size_t>(parts, threads_.idle()) : 0);
    if (parts == 1) {
      for (size_t place = 0; place < count() && !has_perfect_cut(); ++place) visit_column(column_at(place));
      return;
    }
    std::vector<std::vector<Cut>> found(parts);
    threads_.each(parts, [&](size_t part) {
      Search own(table_, target_, threads_, !raises_floor_);
      own.enter(rows_, sums_);
      for (size_t place = count() * part / parts; place < count() * (part + 1) / parts; ++place)
        own.visit_column(column_at(place));
      found[part] = std::move(own.cuts);
    });
    for (std::vector<Cut>& some : found) cuts.insert(cuts.end(), some.begin(), some.end());
  }

  void cut_items(uint32_t number) {
    if (sweep.items.front().code == sweep.items.back().code) return;
    const Column& column = table_.columns[number];
    Cut cut = column.is_set ? sweep.of_categories(floor_) : sweep.of_numbers(column.codes, floor_);
    if (!cut.exists()) return;
    cut.column = number;
    note_gain(cut.gain);
    cuts.push_back(std::move(cut));
  }

  // `amount(code, channel)` is the node's sum there.
  template <class Amount>
  void cut_cells(uint32_t number, Amount amount) {
    size_t cells = table_.columns[number].cells();
    uint32_t channels = gains.channels.size();
    sweep.items.resize(cells * channels + 1);
    Item* item = sweep.items.data();
    for (uint32_t code = 0; code < cells; ++code) {
      for (uint32_t channel = 0; channel < channels; ++channel) {
        int64_t sum = amount(code, channel);
        *item = {code, channel, sum};
        item += sum != 0;
      }
    }
    sweep.items.resize(item - sweep.items.data());
    cut_items(number);
  }

  void visit_histogram(const Histogram& histogram) {
    size_t channels = target_.channels;
    const uint32_t* present = gains.present.data();
    for (size_t place = 0; place < count(); ++place) {
      const int64_t* cells = &histogram[table_.columns[column_at(place)].first_cell * channels];
      cut_cells(column_at(place),
                [=](size_t code, size_t channel) { return cells[code * channels + present[channel]]; });
    }
  }

  void screen_histogram(const Histogram& histogram) {
    screen_.enter(gains);
    most_gains_.resize(count());
    for (size_t place = 0; place < count(); ++place) {
      const Column& column = table_.columns[column_at(place)];
      Screen::Bounds bounds = screen_.bounds(column, &histogram[column.first_cell]);
      most_gains_[place] = bounds.most;
      note_gain(bounds.least);
    }
    for (size_t place = 0; place < count(); ++place) {
      if (most_gains_[place] <= std::max(floor_, gains.noise)) continue;
      const Column& column = table_.columns[column_at(place)];
      const int64_t* cells = &histogram[column.first_cell];
      if (column.is_set || column.has_missing) {
        cut_cells(column_at(place), [=](size_t code, size_t) { return cells[code]; });
      } else {
        cut_between(column_at(place), cells, screen_.promising(column, cells, floor_));
      }
    }
  }

  // The codes before the promising ones are one item, and so are those after them.
  void cut_between(uint32_t number, const int64_t* cells, std::pair<uint32_t, uint32_t> promising) {
    auto [first, last] = promising;
    while (first > 0 && cells[first] == 0) --first;
    int64_t left = std::accumulate(cells, cells + first, int64_t(0));
    int64_t rest = gains.channels[0].total;
    sweep.items.clear();
    for (uint32_t code = first; rest != 0; ++code) {
      if (cells[code] == 0) continue;
      int64_t amount = code > last ? rest : cells[code] + std::exchange(left, 0);
      sweep.items.push_back({code, 0, amount});
      rest -= amount;
    }
    cut_items(number);
  }

  // By a histogram or a counting sort if its codes are few beside the rows, and otherwise by a radix sort.
  void visit_column(uint32_t number) {
    threads_.check_for_interrupt();
    const Column& column = table_.columns[number];
    if (column.cells() < 2) return;
    table_.with_dense_codes(number, [&](const auto* codes) {
      if (column.cells() * gains.channels.size() <= 2 * rows_.count) return cut_histogram_of(number, codes);
      if (column.cells() <= 4 * rows_.count) return cut_counted(number, codes);
      entries_.resize(rows_.count + 1);
      size_t count = 0;
      for (uint32_t row : rows_) {
        entries_[count] = {codes[row], row};
        count += codes[row] != column.common;
      }
      sort_by_key(entries_.data(), count, spare_);
      cut_entries(number, entries_.data(), count, 0);
    });
  }

  // One for each of the node's rows, with the row's number in the place of a code.
  const Item* own_items() {
    if (own_items_.empty()) {
      own_items_.resize(rows_.count);
      for (size_t place = 0; place < rows_.count; ++place)
        own_items_[place] = item_of(rows_.first[place], rows_.first[place]);
    }
    return own_items_.data();
  }

  template <class Code>
  void cut_histogram_of(uint32_t number, const Code* codes) {
    size_t channels = gains.channels.size();
    counted_.assign(table_.columns[number].cells() * channels, 0);
    int64_t* cells = counted_.data();
    for (const Item *row = own_items(), *end = row + rows_.count; row < end; ++row)
      cells[codes[row->code] * channels + row->channel] += row->amount;
    cut_cells(number, [=](size_t code, size_t channel) { return cells[code * channels + channel]; });
  }

  template <class Code>
  void cut_counted(uint32_t number, const Code* codes) {
    places_.assign(table_.columns[number].cells(), 0);
    uint32_t* places = places_.data();
    for (uint32_t row : rows_) ++places[codes[row]];
    uint32_t total = 0;
    for (uint32_t& place : places_) total += std::exchange(place, total);
    sweep.items.resize(rows_.count);
    Item* items = sweep.items.data();
    for (const Item *row = own_items(), *end = row + rows_.count; row < end; ++row) {
      uint32_t code = codes[row->code];
      items[places[code]++] = {code, row->channel, row->amount};
    }
    cut_items(number);
  }

  // The entries of all the columns together.
  void visit_lists(Entries& entries) {
    if (is_drawn_) {
      place_of_.resize(header_.columns);
      for (size_t place = 0; place < count(); ++place) place_of_[drawn_[place]] = place + 1;
    }
    if (is_drawn_ || entries.empty()) gather(entries);
    for (size_t begin = 0, end = 0; begin < entries.size(); begin = end) {
      uint32_t number = table_.column_of[entries[begin].key];
      const Column& column = table_.columns[number];
      size_t past = column.first_cell + column.cells();
      while (end < entries.size() && entries[end].key < past) ++end;
      cut_entries(number, &entries[begin], end - begin, column.first_cell);
    }
    if (!is_drawn_) return;
    std::sort(cuts.begin(), cuts.end(), [&](const Cut& one, const Cut& other) {
      return place_of_[one.column] < place_of_[other.column];
    });
    for (uint32_t column : drawn_) place_of_[column] = 0;
  }

  void gather(Entries& entries) {
    size_t most = 1;
    for (uint32_t row : rows_) most += table_.list_begin[row + 1] - table_.list_begin[row];
    entries.clear();
    entries.resize(most);
    Keyed<uint32_t>* entry = entries.data();
    for (uint32_t row : rows_) {
      const uint32_t* end = table_.listed + table_.list_begin[row + 1];
      for (const uint32_t* cell = table_.listed + table_.list_begin[row]; cell < end; ++cell) {
        *entry = {*cell, row};
        entry += !is_drawn_ || place_of_[table_.column_of[*cell]] > 0;
      }
    }
    entries.resize(entry - entries.data());
    sort_by_key(entries.data(), entries.size(), spare_);
  }

  // The rows that have no entry have the common code. A key is `offset` more than its code.
  void cut_entries(uint32_t number, const Keyed<uint32_t>* entries, size_t count, uint32_t offset) {
    if (count == 0) return;
    uint32_t common = table_.columns[number].common;
    size_t added = count < rows_.count ? gains.channels.size() : 0;
    size_t below = 0;
    while (below < count && entries[below].key - offset < common) ++below;
    sweep.items.resize(count + added);
    Item* rest = sweep.items.data() + below;
    for (uint32_t channel = 0; channel < added; ++channel)
      rest[channel] = {common, channel, gains.channels[channel].total};
    for (size_t index = 0; index < count; ++index) {
      Item item = item_of(entries[index].key - offset, entries[index].row);
      sweep.items[index < below ? index : index + added] = item;
      if (added) rest[item.channel].amount -= item.amount;
    }
    cut_items(number);
  }

  const Table& table_;
  const Table::Header& header_;
  const Target& target_;
  Threads& threads_;
  bool keeps_all_;
  Rows rows_ = {};
  const int64_t* sums_ = nullptr;
  double floor_ = -kInfinity;  // No cut of a lower gain is wanted.
  bool raises_floor_ = false;
  bool is_drawn_ = false;
  std::vector<uint32_t> drawn_;
  std::vector<uint32_t> place_of_;  // Of each column among those drawn, from 1; or 0.
  Screen screen_;
  std::vector<double> most_gains_;
  Scratch<Item> own_items_;
  std::vector<uint32_t> places_;
  Sums counted_;
  Entries entries_;
  Entries spare_;
};

}  // namespace jaxclass

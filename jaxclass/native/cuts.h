// The best cut of one column through one node. `models/trees/cuts.py` is the definition.
#pragma once

#include "gains.h"

namespace jaxclass {

// The codes up to `low` go left, and those from `high` go right. The node has none between them.
struct Cut {
  double gain = -kInfinity;
  uint32_t low = 0;
  uint32_t high = 0;
  bool missing_right = false;
  bool saw_missing = false;
  int64_t first_left_sum = 0;  // With one channel, that is all of them.
  uint32_t column = 0;
  std::vector<uint32_t> categories = {};  // The node's, if the codes are places in this list.

  bool exists() const { return gain > -kInfinity; }
};

// The first that no other clearly beats, so that rounding does not choose.
template <class Candidates>
auto first_best(Candidates& candidates, const Gains& gains) {
  double highest = -kInfinity;
  for (const auto& each : candidates) highest = std::max(highest, each.gain);
  return std::find_if(candidates.begin(), candidates.end(),
                      [&](const auto& each) { return !gains.beats(highest, each.gain); });
}

// It finds no cut whose gain is below `floor`.
class Sweep {
 public:
  Scratch<Item> items;  // Of the column, in the order of their codes.

  explicit Sweep(Gains& gains)
      : gains_(gains), left_(gains.target.channels), left_shares_(gains.target.channels) {}

  // Move the items to the left one by one: with any missing ones on the left, and then on the right.
  // Of tied cuts, the last is taken.
  Cut of_numbers(uint32_t missing_code, double floor) {
    size_t present = items.size();
    while (present > 0 && items[present - 1].code == missing_code) --present;
    Cut best;
    best.saw_missing = present < items.size();
    for (int missing_right = 0; missing_right <= best.saw_missing; ++missing_right) {
      if (gains_.target.is_newton()) {
        pass(NoBound(), present, missing_right, floor, best);
      } else if (gains_.target.criterion == Criterion::kGini) {
        pass(ImpurityBound<Criterion::kGini>(gains_, left_shares_.data()), present, missing_right, floor,
             best);
      } else {
        pass(ImpurityBound<Criterion::kEntropy>(gains_, left_shares_.data()), present, missing_right, floor,
             best);
      }
    }
    return best;
  }

  // Sorted by their mean target, categories are cut as numbers are (Fisher 1958).
  Cut of_categories(double floor) {
    categories_.clear();
    for (uint32_t index = 0; index < items.size(); ++index) {
      if (index == 0 || items[index].code != items[index - 1].code) categories_.push_back({index, index});
      ++categories_.back().end;
    }
    order_.resize(categories_.size());
    gains_.target.is_newton() ? find_steps() : find_shares();
    sort_by_key(order_.data(), order_.size(), spare_);

    unsorted_.swap(items);
    items.resize(unsorted_.size());
    Item* item = items.data();
    for (uint32_t place = 0; place < order_.size(); ++place) {
      Category category = categories_[order_[place].row];
      for (size_t index = category.begin; index < category.end; ++index)
        *item++ = {place, unsorted_[index].channel, unsorted_[index].amount};
    }
    Cut cut = of_numbers(UINT32_MAX, floor);
    cut.categories.resize(cut.exists() ? order_.size() : 0);
    for (size_t place = 0; place < cut.categories.size(); ++place)
      cut.categories[place] = unsorted_[categories_[order_[place].row].begin].code;
    return cut;
  }

 private:
  struct Category {  // Its items.
    uint32_t begin;
    uint32_t end;
  };

  struct NoBound {
    void move_left(const Item&) {}
    bool may_reach(double) const { return true; }
  };

  template <class Bound>
  void pass(Bound bound, size_t present, bool missing_right, double floor, Cut& best) {
    const Item* item = items.data();
    int64_t* left = left_.data();
    std::fill_n(left, gains_.channels.size(), 0);
    for (size_t index = present; index < items.size() && !missing_right; ++index) {
      left[item[index].channel] += item[index].amount;
      bound.move_left(item[index]);
    }
    size_t summed = 0;  // The exact sums catch up only when they are needed.
    for (size_t index = 0; index + 1 < present + missing_right; ++index) {
      bound.move_left(item[index]);
      if (!bound.may_reach(floor) || item[index].code == item[index + 1].code) continue;
      for (; summed <= index; ++summed) left[item[summed].channel] += item[summed].amount;
      double gain = gains_.of(left);
      if (!(gain > floor) || gains_.beats(best.gain, gain)) continue;
      best.gain = std::max(best.gain, gain);
      best.low = item[index].code;
      best.high = item[index + 1].code;
      best.missing_right = missing_right;
      best.first_left_sum = left[0];
      floor = std::max(floor, gains_.floor_under(gain));
    }
  }

  // Means are rounded to floats, so that equal ones tie.
  void set_mean(uint32_t category, float mean) { order_[category] = {sort_key(mean), category}; }

  void find_steps() {
    const Target& target = gains_.target;
    for (uint32_t place = 0; place < categories_.size(); ++place) {
      int64_t sum = 0;
      for (size_t index = categories_[place].begin; index < categories_[place].end; ++index)
        sum += items[index].amount;
      set_mean(place, target.gradient(sum) / (target.curvature(sum) + target.l2));
    }
  }

  // Of the class that differs most between the categories.
  void find_shares() {
    struct Spread {
      double gain = 0;
    };
    size_t channels = gains_.channels.size();
    std::vector<Spread> spread(channels);
    std::vector<double> shares(categories_.size() * channels);
    for (size_t place = 0; place < categories_.size(); ++place) {
      double* own = &shares[place * channels];
      for (size_t index = categories_[place].begin; index < categories_[place].end; ++index) {
        own[items[index].channel] += items[index].amount * gains_.channels[items[index].channel].unit;
      }
      double size = std::accumulate(own, own + channels, 0.0);
      for (size_t channel = 0; channel < channels; ++channel) {
        own[channel] /= size;
        double difference = own[channel] - gains_.channels[channel].share;
        spread[channel].gain += size * difference * difference;
      }
    }
    size_t chosen = first_best(spread, gains_) - spread.begin();
    for (size_t place = 0; place < categories_.size(); ++place)
      set_mean(place, shares[place * channels + chosen]);
  }

  Gains& gains_;
  Sums left_;
  std::vector<double> left_shares_;
  std::vector<Category> categories_;
  Scratch<Keyed<uint32_t>> order_;
  Scratch<Keyed<uint32_t>> spare_;
  Scratch<Item> unsorted_;
};

}  // namespace jaxclass

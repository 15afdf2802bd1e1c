// The arrays of `Nodes`, for one or more trees, as a call's results. They begin as zeros.
#pragma once

#include "grower.h"

namespace jaxclass {

template <class Real>
class GrownTrees {
 public:
  int64_t count;
  int64_t room;
  int64_t terms;
  int64_t width;  // Of a node's sums.

  GrownTrees(Lane& lane, const Table& table) : table_(table) {
    feature_ = lane.output<int32_t>({kAny, kAny, kAny});
    count = feature_.shape[0];
    room = feature_.shape[1];
    terms = feature_.shape[2];
    coefficient_ = lane.output<Real>({count, room, terms});
    threshold_ = lane.output<Real>({count, room});
    missing_right_ = lane.output<bool>({count, room});
    saw_missing_ = lane.output<bool>({count, room});
    left_ = lane.output<int32_t>({count, room});
    level_ = lane.output<int32_t>({count, room});
    sums_ = lane.output<Real>({count, room, kAny});
    gain_ = lane.output<Real>({count, room, terms});
    nudge_ = lane.output<Real>({count, room});
    listed_ = lane.output<uint32_t>({count, room, kAny});
    levels_ = lane.output<int32_t>({count});
    converged_ = lane.output<bool>({count});
    failed_ = lane.output<bool>({count});
    width = sums_.shape[2];
    int64_t categories = table.header->dimensions.categories;
    require(table.in_double() == (sizeof(Real) == 8), "the table has the wrong type");
    require(count > 0 && room > 0 && terms > 0 && width > 0, "there is no room for a tree");
    require(categories == 0 || categories < 32 * listed_.shape[2], "there is no room for the categories");
  }

  void fail(size_t tree) const {
    failed_[tree] = true;
    converged_[tree] = true;
  }

  // Level by level, for as long as there is room. `at_leaf(node, place)` is told of each leaf.
  template <class AtLeaf>
  void write(size_t tree, const Node& root, const Target& target, AtLeaf at_leaf) const {
    std::vector<const Node*> order = {&root};
    for (size_t place = 0; place < order.size() && int64_t(order.size()) + 2 <= room; ++place) {
      const std::array<Node*, 2>& children = order[place]->children;
      if (children[0]) order.insert(order.end(), children.begin(), children.end());
    }
    claim_pages(&sums_[tree * room * width], order.size() * width * sizeof(Real));

    int32_t finished = INT32_MAX;  // The last level that is whole.
    for (size_t place = 0, left = 1; place < order.size(); ++place) {
      const Node& node = *order[place];
      size_t index = tree * room + place;
      level_[index] = node.level;
      write_sums(node, target, &sums_[index * width]);
      if (node.children[0] && left < order.size()) {
        left_[index] = std::exchange(left, left + 2);
        write_rule(node.rule, node.rule.cut.gain * (target.is_newton() ? 1 : node.size), index);
        continue;
      }
      if (node.children[0]) finished = std::min(finished, node.level);
      at_leaf(node, place);
    }
    levels_[tree] = std::min(order.back()->level, finished);
    converged_[tree] = finished == INT32_MAX;
  }

 private:
  static void write_sums(const Node& node, const Target& target, Real* sums) {
    if (target.is_newton()) {
      sums[0] = target.gradient(node.sums[0]);
      sums[1] = target.curvature(node.sums[0]);
      return;
    }
    for (size_t channel = 0; channel < target.channels; ++channel)
      sums[channel] = node.sums[channel] * target.unit[channel];
  }

  void write_rule(const Rule& rule, double gain, size_t index) const {
    const Cut& cut = rule.cut;
    threshold_[index] = rule.threshold;
    nudge_[index] = rule.nudge;
    missing_right_[index] = cut.missing_right;
    saw_missing_[index] = cut.saw_missing;
    Term alone = {cut.column, 1, 1};
    for (size_t number = 0; number < std::max<size_t>(rule.oblique.size(), 1); ++number) {
      const Term& term = rule.oblique.empty() ? alone : rule.oblique[number];
      feature_[index * terms + number] = table_.columns[term.column].feature;
      coefficient_[index * terms + number] = term.coefficient;
      gain_[index * terms + number] = gain * term.credit;
    }
    for (size_t place = 0; place < cut.categories.size(); ++place) {
      uint32_t code = cut.categories[place];
      if ((place > cut.low) != cut.missing_right)
        listed_[index * listed_.shape[2] + code / 32] |= 1u << code % 32;
    }
  }

  const Table& table_;
  Array<int32_t> feature_, left_, level_, levels_;
  Array<Real> coefficient_, threshold_, sums_, gain_, nudge_;
  Array<bool> missing_right_, saw_missing_, converged_, failed_;
  Array<uint32_t> listed_;
};

}  // namespace jaxclass

// One lane of a call to grow a tree.
#pragma once

#include "results.h"

namespace jaxclass {

// The arguments and results that all calls to grow trees begin with.
template <class Real>
struct Growth {
  Table table;
  int64_t n;
  Array<const Real> weight;
  Target target;
  Limits limits;
  GrownTrees<Real> trees;

  explicit Growth(Lane& lane)
      : table(Table::in(lane.input<uint8_t>({kAny, Table::kAlignment}))),
        n(table.header->dimensions.n),
        trees(lane, table) {
    weight = lane.input<Real>({n});
    int32_t criterion = lane.number<int32_t>();
    require(0 <= criterion && criterion <= int32_t(Criterion::kNewton), "the criterion is unknown");
    target.criterion = Criterion(criterion);
    target.channels = target.is_newton() ? 1 : trees.width;
    target.l2 = lane.number<Real>();
    target.min_leaf = lane.number<Real>();
    limits.depth = lane.number<int32_t>();
    limits.tried = std::max(lane.number<int32_t>(), 1);
    limits.terms = trees.terms;
    require(0 <= target.l2 && 0 <= target.min_leaf && target.min_leaf <= 1, "l2 or min_leaf is out of range");
    require(!target.is_newton() || (trees.terms == 1 && trees.width == 2 && n < (1 << 30)),
            "Newton's criterion has the wrong shapes");
  }

  // Of the table's rows.
  template <class To, class From>
  std::vector<To> gathered(Array<const From> of_all) const {
    std::vector<To> values(table.header->rows);
    for (size_t row = 0; row < values.size(); ++row) values[row] = of_all[table.row_of_X[row]];
    return values;
  }
};

// The rows of a table, with those of positive weight first.
struct Sample {
  Scratch<uint32_t> order;
  size_t count = 0;

  template <class Weight>
  void take(const std::vector<Weight>& weight) {
    order.resize(weight.size());
    size_t place = 0;
    for (uint32_t row = 0; row < weight.size(); ++row) {
      order[place] = row;
      place += weight[row] > 0;
    }
    count = place;
    for (uint32_t row = 0; place < weight.size(); ++row) {
      order[place] = row;
      place += !(weight[row] > 0);
    }
  }

  Rows rows() { return {order.data(), count}; }
  Rows others() { return {order.data() + count, order.size() - count}; }
};

// Of the whole weight; none if that is of no use.
template <class Real>
std::vector<Real> shares_of(const std::vector<double>& weight) {
  double total = std::accumulate(weight.begin(), weight.end(), 0.0);
  std::vector<Real> shares(total > 0 && total < kInfinity ? weight.size() : 0);
  for (size_t row = 0; row < shares.size(); ++row) shares[row] = std::max(weight[row], 0.0) / total;
  return shares;
}

template <class Real>
class Growing : Growth<Real> {
  using Growth<Real>::table, Growth<Real>::n, Growth<Real>::target, Growth<Real>::trees;

 public:
  explicit Growing(Lane& lane) : Growth<Real>(lane) {
    copies_ = lane.input<uint8_t>({n});
    label_ = lane.input<int32_t>({target.is_newton() ? 0 : n});
    gradient_ = lane.input<Real>({target.is_newton() ? n : 0});
    curvature_ = lane.input<Real>({target.is_newton() ? n : 0});
    seed_ = lane.number<uint32_t>();
    leaf_ = lane.output<int32_t>({n});
  }

  void run(Threads& threads) {
    std::vector<double> weight(table.header->rows);
    for (size_t row = 0; row < weight.size(); ++row)
      weight[row] = double(this->weight[table.row_of_X[row]]) * copies_[table.row_of_X[row]];
    if (!(target.is_newton() ? take_derivatives(weight) : take_classes(weight))) return trees.fail(0);
    Grower grower(table, target, this->limits, threads);
    trees.write(0, grower.grow(sample_.rows(), sample_.others(), seed_), target,
                [&](const Node& node, int32_t place) {
                  for (uint32_t row : node.sample) leaf_[table.row_of_X[row]] = place;
                  for (uint32_t row : node.others) leaf_[table.row_of_X[row]] = place;
                });
  }

 private:
  bool take_classes(const std::vector<double>& weight) {
    sample_.take(weight);
    target.label = this->template gathered<uint32_t>(label_);
    return target.take_weights(sample_.rows(), weight);
  }

  bool take_derivatives(const std::vector<double>& weight) {
    std::vector<Real> shares = shares_of<Real>(weight);
    sample_.take(shares);
    std::vector<Real> gradient = this->template gathered<Real>(gradient_);
    std::vector<Real> curvature = this->template gathered<Real>(curvature_);
    return !shares.empty() &&
           target.take_derivatives(shares.data(), gradient.data(), curvature.data(), shares.size());
  }

  Array<const uint8_t> copies_;
  Array<const int32_t> label_;
  Array<const Real> gradient_, curvature_;
  uint32_t seed_;
  Array<int32_t> leaf_;
  Sample sample_;
};

}  // namespace jaxclass

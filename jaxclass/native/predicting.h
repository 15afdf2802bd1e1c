// Each row's sum over the first few trees of what its leaf holds. `models/trees/leaves.py` is the definition.
#pragma once

#include "paths.h"
#include "threads.h"
#include "walking.h"

namespace jaxclass {

// One lane's arguments.
template <class Real>
struct Prediction {
  Matrix<Real> X;
  Array<const Real> shift, coefficient, threshold, values;
  Array<const int32_t> feature, left, level, depth;
  Array<const bool> missing_right;
  Array<const uint32_t> listed;
  bool as_shares;
  int64_t count;
  Array<Real> sums;

  explicit Prediction(Lane& lane) : X(lane) {
    shift = lane.input<Real>({int64_t(X.d)});
    feature = lane.input<int32_t>({kAny, kAny, kAny});
    auto [trees, room, terms] = feature.shape;
    coefficient = lane.input<Real>({trees, room, terms});
    threshold = lane.input<Real>({trees, room});
    missing_right = lane.input<bool>({trees, room});
    listed = lane.input<uint32_t>({trees, room, kAny});
    left = lane.input<int32_t>({trees, room});
    level = lane.input<int32_t>({trees, room});
    depth = lane.input<int32_t>({trees});
    values = lane.input<Real>({trees, room, kAny});
    as_shares = lane.number<bool>();
    count = std::clamp<int64_t>(lane.number<int32_t>(), 0, trees);
    sums = lane.output<Real>({int64_t(X.n), values.shape[2]});
    require(room > 0 && terms > 0, "a tree has no root");
  }

  bool has_rows_of(const Prediction& other) const { return X == other.X && shift == other.shift; }

  bool has_trees_of(const Prediction& other) const {
    return feature == other.feature && coefficient == other.coefficient && threshold == other.threshold &&
           missing_right == other.missing_right && listed == other.listed && left == other.left &&
           level == other.level && depth == other.depth && values == other.values &&
           as_shares == other.as_shares;
  }

  NodeArrays<Real> tree(size_t number) const {
    size_t room = feature.shape[1];
    size_t terms = feature.shape[2];
    size_t words = listed.shape[2];
    size_t root = number * room;
    return {room,
            terms,
            words,
            depth[number],
            &feature[root * terms],
            &coefficient[root * terms],
            &threshold[root],
            &missing_right[root],
            listed.data + root * words,
            &left[root],
            &level[root]};
  }
};

template <class Real>
using Lanes = Group<Prediction<Real>>;

// Lanes that differ only in their count of trees, and so share the running sums.
template <class Real>
class RunningSums {
 public:
  RunningSums(Lanes<Real> lanes, Threads& threads) : lanes_(std::move(lanes)), shared_(*lanes_[0]) {
    std::sort(lanes_.begin(), lanes_.end(), [](auto* one, auto* other) { return one->count < other->count; });
    trees_.resize(lanes_.back()->count);
    threads.each((trees_.size() + kPackedTogether - 1) / kPackedTogether, [&](size_t group) {
      size_t end = std::min((group + 1) * kPackedTogether, trees_.size());
      for (size_t tree = group * kPackedTogether; tree < end; ++tree)
        trees_[tree].pack(shared_.tree(tree), shared_.X);
    });
  }

  void write(const RowBlock<Real>& block) const {
    size_t room = shared_.values.shape[1];
    size_t width = shared_.values.shape[2];
    std::vector<Real> sums(block.count * width);
    uint32_t leaves[kMostRows];
    size_t done = 0;
    for (const Prediction<Real>* lane : lanes_) {
      for (; done < size_t(lane->count); ++done) {
        trees_[done].find_leaves(block, leaves);
        add_leaves(shared_.values.data + done * room * width, leaves, block.count, sums.data());
      }
      std::copy(sums.begin(), sums.end(), lane->sums.data + block.first * width);
    }
  }

 private:
  static constexpr size_t kPackedTogether = 32;
  static constexpr size_t kAhead = 8;

  void add_leaves(const Real* values, const uint32_t* leaves, size_t count, Real* sums) const {
    size_t width = shared_.values.shape[2];
    if (width == 1 && !shared_.as_shares) {
      for (size_t row = 0; row < count; ++row) sums[row] += values[leaves[row]];
      return;
    }
    for (size_t row = 0; row < count; ++row) {
      const Real* later = values + leaves[std::min(row + kAhead, count - 1)] * width;
      __builtin_prefetch(later);
      __builtin_prefetch(later + width - 1);
      const Real* own = values + leaves[row] * width;
      Real total = shared_.as_shares ? sum_of(own, width) : 1;
      total = total > 0 ? total : 1;
      for (size_t index = 0; index < width; ++index) sums[row * width + index] += own[index] / total;
    }
  }

  Lanes<Real> lanes_;
  const Prediction<Real>& shared_;
  std::vector<PackedTree<Real>> trees_;
};

// For lanes that have the same rows.
template <class Real>
void predict(const Lanes<Real>& lanes, Threads& threads) {
  std::vector<RunningSums<Real>> ensembles;
  for (Lanes<Real>& alike : grouped(lanes, &Prediction<Real>::has_trees_of))
    ensembles.emplace_back(std::move(alike), threads);
  const Matrix<Real>& X = lanes[0]->X;
  size_t size = RowBlock<Real>::rows_for(X.d);
  size_t blocks = (X.n + size - 1) / size;
  size_t parts = std::min<size_t>(blocks, 1 + 4 * threads.idle());
  threads.each(parts, [&](size_t part) {
    RowBlock<Real> block(X, lanes[0]->shift.data);
    for (size_t number = blocks * part / parts; number < blocks * (part + 1) / parts; ++number) {
      threads.check_for_interrupt();
      block.load(number * size);
      for (const RunningSums<Real>& ensemble : ensembles) ensemble.write(block);
    }
  });
}

}  // namespace jaxclass

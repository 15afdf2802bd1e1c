// The leaf at which each row of a block ends. `models/trees/nodes.py` is the definition.
#pragma once

#include "row_blocks.h"

namespace jaxclass {

// One tree's arrays.
template <class Real>
struct NodeArrays {
  size_t room;
  size_t terms;
  size_t words;
  int32_t depth;
  const int32_t* feature;
  const Real* coefficient;
  const Real* threshold;
  const bool* missing_right;
  const uint32_t* listed;
  const int32_t* left;
  const int32_t* level;
};

// A node as it is walked. A leaf leads to itself.
template <class Real>
struct Step {
  Real threshold;
  uint32_t feature;
  uint32_t left;
  uint16_t missing_right;
  uint16_t is_set;
};

// Every row of a tile meets every rule, in order of level, and moves if it is at that node. In vector
// instructions that is quicker than walking a small tree.
template <class Real>
JAXCLASS_VECTORIZED void sift(const Step<Real>* steps, const std::vector<uint32_t>& rules,
                              const NodeArrays<Real>& nodes, const Real* __restrict tile,
                              uint32_t* __restrict leaves) {
  std::fill_n(leaves, kTile, 0);
  for (uint32_t place : rules) {
    const Step<Real> step = steps[place];
    const Real* x = tile + step.feature * kTile;
    auto move = [&](auto goes_right) {
      for (size_t row = 0; row < kTile; ++row) {
        uint32_t child = step.left + goes_right(row);
        leaves[row] = leaves[row] == place ? child : leaves[row];
      }
    };
    if (step.is_set) {
      uint32_t bits[kTile];
      for (uint32_t word = 0; word < nodes.words; ++word) {
        uint32_t own = nodes.listed[place * nodes.words + word];
        if (word > 0 && own == 0) continue;
        for (size_t row = 0; row < kTile; ++row) {
          uint32_t code = int32_t(x[row]);
          uint32_t bit = (own >> code % 32) & uint32_t(code / 32 == word);
          bits[row] = word > 0 ? bits[row] | bit : bit;
        }
      }
      move([&](size_t row) -> uint32_t { return bits[row] ^ step.missing_right; });
    } else if (step.missing_right) {
      move([&](size_t row) -> uint32_t { return !(x[row] <= step.threshold); });
    } else {
      move([&](size_t row) -> uint32_t { return x[row] > step.threshold; });
    }
  }
}

template <class Real>
class PackedTree {
 public:
  // It checks every number that a walk will use as a place.
  void pack(const NodeArrays<Real>& nodes, const Matrix<Real>& X) {
    nodes_ = nodes;
    for (size_t place = 0, size = 1; place < size; ++place) {
      size_t left = nodes.left[place];
      if (left == 0 || nodes.level[place] >= nodes.depth) {
        steps_.push_back({Real(kInfinity), 0, uint32_t(place), false, false});
        continue;
      }
      require(place < left && left < nodes.room - 1, "a node's children lie outside its tree");
      size = std::max(size, left + 2);
      for (size_t term = 0; term < nodes.terms; ++term) {
        require(size_t(nodes.feature[place * nodes.terms + term]) < X.d, "a rule's feature lies outside X");
        is_oblique_ |= nodes.coefficient[place * nodes.terms + term] != (term == 0);
      }
      uint32_t feature = nodes.feature[place * nodes.terms];
      bool is_set = X.category[feature] == 1;
      require(!is_set || X.span(feature) < 32 * nodes.words, "a rule's categories lie outside its set");
      has_sets_ |= is_set;
      if (size <= kSmall) rules_.push_back(place);
      steps_.push_back({nodes.threshold[place], feature, uint32_t(left), nodes.missing_right[place], is_set});
    }
  }

  void find_leaves(const RowBlock<Real>& block, uint32_t* leaves) const {
    const size_t height = block.height;
    if (height == kTile && steps_.size() <= kSmall && !is_oblique_) {
      for (size_t row = 0; row < block.count; row += kTile)
        sift(steps_.data(), rules_, nodes_, block.row(row), leaves + row);
      return;
    }
    auto by_number = [=](const Step<Real>& step, uint32_t, const Real* row) {
      return is_past(step, row[step.feature * height]);
    };
    auto by_either = [=, listed = nodes_.listed, words = nodes_.words](const Step<Real>& step, uint32_t place,
                                                                       const Real* row) {
      Real value = row[step.feature * height];
      KeyOf<Real> mask = -KeyOf<Real>(step.is_set);
      uint32_t code = int32_t(bits_as<Real>(KeyOf<Real>(bits_as<KeyOf<Real>>(value) & mask)));
      uint32_t by_set = (listed[place * words + code / 32] >> code % 32 & 1) ^ step.missing_right;
      return uint32_t((by_set & mask) | (is_past(step, value) & ~mask));
    };
    auto by_any = [&](const Step<Real>& step, uint32_t place, const Real* row) -> uint32_t {
      if (step.left == place) return 0;
      if (step.is_set) return by_either(step, place, row);
      double sum = 0;
      for (size_t term = place * nodes_.terms; term < (place + 1) * nodes_.terms; ++term) {
        if (nodes_.coefficient[term] != 0)
          sum += double(nodes_.coefficient[term]) * row[nodes_.feature[term] * height];
      }
      return is_past(step, sum);
    };
    if (is_oblique_) return walk(block, leaves, by_any);
    has_sets_ ? walk(block, leaves, by_either) : walk(block, leaves, by_number);
  }

 private:
  static constexpr size_t kSmall = 512;  // Nodes.

  static uint32_t is_past(const Step<Real>& step, Real value) {
    return (value > step.threshold) | (std::isnan(value) & step.missing_right);
  }

  // Several rows at once, as each step waits for the one before.
  template <class GoesRight>
  void walk(const RowBlock<Real>& block, uint32_t* leaves, GoesRight goes_right) const {
    const Step<Real>* steps = steps_.data();
    for (size_t first = 0; first < block.count; first += kAbreast) {
      const Real* rows = block.row(first);
      uint32_t places[kAbreast] = {};
      for (uint32_t moved = 1; moved;) {
        moved = 0;
#pragma GCC unroll 8
        for (size_t index = 0; index < kAbreast; ++index) {
          uint32_t place = places[index];
          places[index] = steps[place].left + goes_right(steps[place], place, rows + index);
          moved |= places[index] ^ place;
        }
      }
      std::copy_n(places, kAbreast, leaves + first);
    }
  }

  NodeArrays<Real> nodes_;
  std::vector<Step<Real>> steps_;
  std::vector<uint32_t> rules_;  // Their places, if it is small.
  bool has_sets_ = false;
  bool is_oblique_ = false;
};

}  // namespace jaxclass

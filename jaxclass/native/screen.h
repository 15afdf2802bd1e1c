// Quick bounds on a column's gain by Newton's criterion, which tell the few that are worth a Sweep.
#pragma once

#include "gains.h"
#include "table.h"

namespace jaxclass {

// In the units of the target's whole numbers.
struct NewtonNode {
  int64_t total;
  float l2;
  int32_t least_curvature;
};

inline float rough_score(int64_t sum, float l2) {
  float gradient = gradient_in(sum);
  return gradient * gradient / (curvature_in(sum) + l2);
}

// The sum of the two sides' scores for each cut with these left sums, or 0; and the best of them.
JAXCLASS_VECTORIZED inline float score_cuts(const int64_t* left, size_t count, NewtonNode node,
                                            float* scores) {
  int32_t best = 0;  // Floats that are not negative are in the order of their bits.
  for (size_t index = 0; index < count; ++index) {
    int64_t right = node.total - left[index];
    bool is_allowed = std::min(curvature_in(left[index]), curvature_in(right)) >= node.least_curvature;
    int32_t score = bits_as<int32_t>(rough_score(left[index], node.l2) + rough_score(right, node.l2)) &
                    -int32_t(is_allowed);
    scores[index] = bits_as<float>(score);
    best = std::max(best, score);
  }
  return bits_as<float>(best);
}

class Screen {
 public:
  struct Bounds {
    double least;
    double most;
  };

  void enter(const Gains& gains) {
    const Target& target = gains.target;
    double l2 = std::min(target.l2 / target.unit[1], kLargestPenalty);
    node_ = {gains.channels[0].total, float(l2), int32_t(std::ceil(gains.least_size() / target.unit[1]))};
    is_of_use_ = l2 < kLargestPenalty;
    unit_ = target.unit[0] * target.unit[0] / target.unit[1];
    undivided_ = gains.undivided_score();
  }

  Bounds bounds(const Column& column, const int64_t* cells) {
    if (!is_of_use_) return {-kInfinity, kInfinity};
    if (column.is_set) {  // No two parts score more than each category would by itself, with no penalty.
      double score = 0;
      for (size_t code = 0; code < column.codes; ++code) score += rough_score(cells[code], cells[code] == 0);
      return {-kInfinity, most_gain(score)};
    }
    float best = score_all(column, cells, 0);
    if (column.has_missing) best = std::max(best, score_all(column, cells, cells[column.codes]));
    return {best * unit_ * (1 - kRounding) - undivided_, most_gain(best)};
  }

  // The codes of a column with no gaps from the first to the last whose cut may gain more than `floor`.
  std::pair<uint32_t, uint32_t> promising(const Column& column, const int64_t* cells, double floor) {
    uint32_t first = 0;
    uint32_t last = column.codes - 1;
    if (!is_of_use_) return {first, last};
    score_all(column, cells, 0);
    float least = (floor + undivided_) / unit_ * (1 - 2 * kRounding);
    while (first < last && scores_[first] < least) ++first;
    while (first < last && scores_[last] < least) --last;
    return {first, last};
  }

 private:
  static constexpr double kRounding = 0x1p-20;  // Of a few operations on floats.
  static constexpr double kLargestPenalty = 1e20;
  static constexpr size_t kVector = 16;

  double most_gain(double score) const { return score * unit_ * (1 + kRounding) - undivided_; }

  float score_all(const Column& column, const int64_t* cells, int64_t sum) {
    size_t codes = column.codes;
    size_t padded = (codes + kVector - 1) / kVector * kVector;
    if (left_.size() < padded + kVector) {
      left_.resize(padded + kVector);
      scores_.resize(padded);
    }
    int64_t* left = left_.data();
    std::fill_n(left + padded - kVector, kVector, 0);
#pragma GCC unroll 4
    for (size_t code = 0; code < codes; ++code) left[code] = sum += cells[code];
    return score_cuts(left, padded, node_, scores_.data());
  }

  NewtonNode node_;
  bool is_of_use_;
  double unit_;  // Of a score.
  double undivided_;
  Scratch<int64_t> left_;
  Scratch<float> scores_;
};

}  // namespace jaxclass

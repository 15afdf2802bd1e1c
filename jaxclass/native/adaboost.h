// All rounds of AdaBoost over trees. `models/trees/reweighting.py` is the definition.
#pragma once

#include "boosting.h"

namespace jaxclass {

// Each row's weight times exp(log_factor - top), where that is at least `least`.
template <class Real>
JAXCLASS_VECTORIZED void reweigh(const Real* __restrict weight, const Real* __restrict log_factor,
                                 size_t count, Real top, Real least, double* __restrict boosted) {
  for (size_t row = 0; row < count; ++row) {
    Real below = log_factor[row] - top;
    boosted[row] = double(weight[row]) * exponential(below > least ? below : least);
  }
}

template <class Real>
class AdaBoosting : Growth<Real> {
  using Growth<Real>::table, Growth<Real>::n, Growth<Real>::target, Growth<Real>::trees;

 public:
  explicit AdaBoosting(Lane& lane)
      : Growth<Real>(lane), rows_(table.header->rows), classes_(target.channels) {
    target.label = this->template gathered<uint32_t>(lane.input<int32_t>({n}));
    seeds_ = lane.input<uint32_t>({trees.count});
    is_real_ = lane.number<bool>();
    rate_ = lane.number<Real>();
    votes_ = lane.output<Real>({trees.count});
    errors_ = lane.output<Real>({trees.count});
    done_ = lane.output<int32_t>({});
    require(!target.is_newton() && (!is_real_ || classes_ == 2),
            "AdaBoost has the wrong criterion or classes");
  }

  void run(Threads& threads) {
    std::vector<Real> weight = this->template gathered<Real>(this->weight);
    std::vector<bool> is_present(classes_);
    for (uint32_t label : target.label) {
      if (label >= classes_) return trees.fail(0);
      is_present[label] = true;
    }
    present_ = std::count(is_present.begin(), is_present.end(), true);
    if (present_ < 2) return;
    Real heaviest = *std::max_element(weight.begin(), weight.end());
    for (Real& each : weight) each /= heaviest;
    log_factor_.resize(rows_);
    scores_.resize(rows_ * classes_);

    std::vector<double> boosted(rows_);
    Sample sample;
    Grower grower(table, target, this->limits, threads);
    for (int64_t round = 0; round < trees.count; ++round) {
      // It moves in steps, so that in most rounds the rows that were right keep their very weights.
      Real highest = *std::max_element(log_factor_.begin(), log_factor_.end());
      Real top = std::ceil(highest / kStepOfTop) * kStepOfTop;
      reweigh<Real>(weight.data(), log_factor_.data(), rows_, top, highest - top + kLeastLogWeight,
                    boosted.data());
      sample.take(boosted);
      if (!target.take_weights(sample.rows(), boosted)) return trees.fail(round);
      leaves_.clear();
      const Node& root = grower.grow(sample.rows(), sample.others(), seeds_[round], !is_real_);
      trees.write(round, root, target, [&](const Node& node, int32_t) { leaves_.push_back(leaf_for(node)); });
      if (!vote(round)) return;
    }
  }

 private:
  static constexpr Real kLeastError = 1e-12;
  static constexpr Real kLeastPosterior = 1e-12;
  static constexpr Real kMostLogOdds = 8;
  static constexpr Real kLeastLogWeight = -20;
  static constexpr Real kStepOfTop = 4;
  static constexpr double kSameScores = 1e-5;
  static constexpr double kSameErrors = 1e-6;

  struct Leaf {
    const Node* node;
    uint32_t choice;
    Real log_odds;  // Of the last class against the first.
    double wrong;   // A share of the whole weight.
  };

  Leaf leaf_for(const Node& node) const {
    auto weight = [&](size_t label) { return node.sums[label] * target.unit[label]; };
    double most = 0;
    for (size_t label = 0; label < classes_; ++label) most = std::max(most, weight(label));
    uint32_t choice = 0;
    while (weight(choice) < most * (1 - kSameScores)) ++choice;
    double wrong = 0;
    for (size_t label = 0; label < classes_; ++label) wrong += label == choice ? 0 : weight(label);
    auto score = [&](size_t label) {
      return std::log(std::max<double>(weight(label) / node.size, kLeastPosterior));
    };
    return {&node, choice, Real(is_real_ ? score(1) - score(0) : 0), wrong};
  }

  // Give the round its say, and move the rows' weights. False if it is to be the last.
  bool vote(size_t round) {
    double error = 0;
    Real most_log_odds = 0;
    for (const Leaf& leaf : leaves_) {
      error += leaf.wrong;
      most_log_odds = std::max(most_log_odds, std::abs(leaf.log_odds));
    }
    errors_[round] = error;
    if (!(error < 1 - 1.0 / present_ - kSameErrors)) return false;
    Real say = is_real_ ? std::min(most_log_odds, kMostLogOdds)
                        : std::log((1 - error) / std::max<double>(error, kLeastError) * (present_ - 1));
    Real vote = votes_[round] = rate_ * say;
    done_[0] = round + 1;

    for (const Leaf& leaf : leaves_) {
      Real ballot = is_real_ ? std::clamp(rate_ * leaf.log_odds, -vote, vote) : vote;
      uint32_t favoured = is_real_ ? 1 : leaf.choice;
      Real changes[2] = {is_real_ ? ballot / 2 : vote,
                         is_real_ ? -ballot / 2 : 0};  // By whether it is the row's class.
      for (Rows rows : {leaf.node->sample, leaf.node->others}) {
        for (uint32_t row : rows) {
          log_factor_[row] += changes[target.label[row] == favoured];
          scores_[row * classes_ + favoured] += ballot;
        }
      }
    }
    return error > 0 || !gets_all_right();
  }

  bool gets_all_right() const {
    for (size_t row = 0; row < rows_; ++row) {
      const Real* own = &scores_[row * classes_];
      if (std::max_element(own, own + classes_) - own != target.label[row]) return false;
    }
    return true;
  }

  size_t rows_;
  size_t classes_;
  size_t present_ = 0;
  Array<const uint32_t> seeds_;
  bool is_real_;
  Real rate_;
  Array<Real> votes_, errors_;
  Array<int32_t> done_;
  std::vector<Real> log_factor_;
  std::vector<Real> scores_;  // [rows, classes]
  std::vector<Leaf> leaves_;
};

}  // namespace jaxclass

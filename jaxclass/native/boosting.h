// All rounds of gradient boosting with the log-loss. `models/trees/gradient_boosting.py` is the definition.
#pragma once

#include "growing.h"
#include "vectors.h"

namespace jaxclass {

template <class Real>
JAXCLASS_VECTORIZED void logistic_derivatives(const Real* __restrict score, const int32_t* __restrict label,
                                              size_t count, Real* __restrict gradient,
                                              Real* __restrict curvature) {
  for (size_t row = 0; row < count; ++row) {
    Real y = label[row] == 1 ? 1 : -1;
    Real odds = exponential(-std::abs(score[row]));
    Real likelier = 1 / (1 + odds);
    gradient[row] = -y * (y * score[row] > 0 ? odds : 1) * likelier;
    curvature[row] = odds * likelier * likelier;
  }
}

// Each row's highest score, and its sum of exp(score - highest). The scores are [classes, rows].
template <class Real>
JAXCLASS_VECTORIZED void softmax_totals(const Real* __restrict scores, size_t classes, size_t count,
                                        Real* __restrict highest, Real* __restrict total) {
  std::copy_n(scores, count, highest);
  std::fill_n(total, count, 0);
  for (const Real* own = scores; own < scores + classes * count; own += count) {
    for (size_t row = 0; row < count; ++row) highest[row] = own[row] > highest[row] ? own[row] : highest[row];
  }
  for (const Real* own = scores; own < scores + classes * count; own += count) {
    for (size_t row = 0; row < count; ++row) total[row] += exponential(own[row] - highest[row]);
  }
}

template <class Real>
JAXCLASS_VECTORIZED void softmax_derivatives(const Real* __restrict score, const Real* __restrict highest,
                                             const Real* __restrict total, const int32_t* __restrict label,
                                             int32_t own_class, Real factor, size_t count,
                                             Real* __restrict gradient, Real* __restrict curvature) {
  for (size_t row = 0; row < count; ++row) {
    Real posterior = exponential(score[row] - highest[row]) / total[row];
    gradient[row] = posterior - (label[row] == own_class ? 1 : 0);
    curvature[row] = posterior * (1 - posterior) * factor;
  }
}

template <class Real>
class Boosting : Growth<Real> {
  using Growth<Real>::table, Growth<Real>::n, Growth<Real>::trees;

 public:
  explicit Boosting(Lane& lane) : Growth<Real>(lane), rows_(table.header->rows) {
    label_ = this->template gathered<int32_t>(lane.input<int32_t>({n}));
    unit_ = this->template gathered<uint32_t>(lane.input<int32_t>({n}));
    Array<const Real> start = lane.input<Real>({kAny});
    outputs_ = start.shape[0];
    seeds_ = lane.input<uint32_t>({kAny});
    rate_ = lane.number<Real>();
    longest_step_ = lane.number<Real>();
    drawn_share_ = lane.number<float>();
    require(this->target.is_newton() && trees.count == seeds_.shape[0] * int64_t(outputs_),
            "boosting has the wrong shapes");
    weight_ = this->template gathered<double>(this->weight);
    for (size_t output = 0; output < outputs_; ++output) scores_.insert(scores_.end(), rows_, start[output]);
  }

  void run(Threads& threads) {
    std::vector<Real> highest(outputs_ > 1 ? rows_ : 0);
    std::vector<Real> total(highest.size());
    for (int64_t round = 0; round < seeds_.shape[0]; ++round) {
      threads.check_for_interrupt();
      if (round == 0 || drawn_share_ < 1) draw(derived_seed(seeds_[round], 0));
      if (outputs_ > 1) softmax_totals(scores_.data(), outputs_, rows_, highest.data(), total.data());
      threads.each(outputs_, [&](size_t output) {
        std::unique_ptr<Work> work = borrow(threads);
        Real* score = scores_.data() + output * rows_;
        if (outputs_ == 1) {
          logistic_derivatives(score, label_.data(), rows_, work->gradient.data(), work->curvature.data());
        } else {
          softmax_derivatives<Real>(score, highest.data(), total.data(), label_.data(), output,
                                    outputs_ / (outputs_ - 1.0), rows_, work->gradient.data(),
                                    work->curvature.data());
        }
        add_tree(round * outputs_ + output, derived_seed(seeds_[round], 1 + output), score, *work);
        std::lock_guard<std::mutex> lock(mutex_);
        unused_.push_back(std::move(work));
      });
    }
  }

 private:
  // What one thread needs to grow a tree.
  struct Work {
    Target target;
    Grower grower;
    Scratch<Real> gradient;
    Scratch<Real> curvature;
    Sample sample;

    Work(const Growth<Real>& growth, Threads& threads)
        : target(growth.target),
          grower(growth.table, target, growth.limits, threads),
          gradient(growth.table.header->rows),
          curvature(gradient.size()) {}
  };

  std::unique_ptr<Work> borrow(Threads& threads) {
    std::lock_guard<std::mutex> lock(mutex_);
    if (unused_.empty()) return std::make_unique<Work>(static_cast<const Growth<Real>&>(*this), threads);
    std::unique_ptr<Work> work = std::move(unused_.back());
    unused_.pop_back();
    return work;
  }

  void draw(uint32_t seed) {
    std::vector<float> chance(rows_);
    float least = 1;  // So that a round has at least one row.
    for (size_t row = 0; row < rows_; ++row) {
      chance[row] = (derived_seed(seed, unit_[row]) >> 8) * 0x1p-24f;
      least = std::min(least, chance[row]);
    }
    std::vector<double> weight(rows_);
    for (size_t row = 0; row < rows_; ++row)
      weight[row] = weight_[row] * ((chance[row] < drawn_share_) | (chance[row] == least));
    shares_ = shares_of<Real>(weight);
    sample_.take(shares_);
  }

  void add_tree(size_t number, uint32_t seed, Real* score, Work& work) const {
    Target& target = work.target;
    if (shares_.empty() ||
        !target.take_derivatives(shares_.data(), work.gradient.data(), work.curvature.data(), rows_))
      return trees.fail(number);
    work.sample.count = sample_.count;
    work.sample.order.resize(rows_);
    std::copy(sample_.order.begin(), sample_.order.end(), work.sample.order.begin());
    const Node& root = work.grower.grow(work.sample.rows(), work.sample.others(), seed);
    trees.write(number, root, target, [&](const Node& node, int32_t) {
      Real step =
          -Real(target.gradient(node.sums[0])) / (Real(target.curvature(node.sums[0])) + Real(target.l2));
      Real value = rate_ * std::clamp(step, -longest_step_, longest_step_);
      for (uint32_t row : node.sample) score[row] += value;
      for (uint32_t row : node.others) score[row] += value;
    });
  }

  size_t rows_;
  size_t outputs_;
  std::vector<int32_t> label_;
  std::vector<uint32_t> unit_;  // What is drawn: the row's own number, or its group's.
  std::vector<double> weight_;
  Array<const uint32_t> seeds_;
  Real rate_;
  Real longest_step_;
  float drawn_share_;
  std::vector<Real> scores_;  // [outputs, rows]
  std::vector<Real> shares_;
  Sample sample_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Work>> unused_;
};

}  // namespace jaxclass

// The gain of a cut through one node. `models/trees/targets.py` is the definition.
#pragma once

#include "target.h"

namespace jaxclass {

constexpr double kTie = 16 * kWeightRounding;

// An amount in one of a node's own channels, from rows of one code.
struct Item {
  uint32_t code;
  uint32_t channel;
  int64_t amount;
};

// A node's own channels are those of the classes that it has.
class Gains {
 public:
  struct Channel {
    int64_t total;
    double unit;   // As a share of the node's weight.
    double share;  // Of that weight.
  };

  const Target& target;
  std::vector<uint32_t> own;  // For each of the target's channels.
  Scratch<uint32_t> present;  // And back.
  Scratch<Channel> channels;
  double noise;  // Gains that differ by less are tied.

  explicit Gains(const Target& target)
      : target(target), own(target.channels), left_(target.channels), right_(target.channels) {}

  void enter(const int64_t* sums) {
    present.resize(target.channels);
    size_t count = 0;
    for (size_t channel = 0; channel < target.channels; ++channel) {
      own[channel] = count;
      present[count] = channel;
      count += sums[channel] != 0;
    }
    present.resize(count);
    channels.resize(count);
    if (target.is_newton()) {
      channels[0].total = sums[0];
      least_size_ = std::max(target.least_size, target.unit[1]);
      undivided_ = score(sums[0]);
      noise = target.newton_noise + kWeightRounding * kWeightRounding * undivided_;
      return;
    }
    shares_squared_ = 0;
    double size = 0;
    for (uint32_t channel : present) size += sums[channel] * target.unit[channel];
    double per_size = 1 / size;
    for (size_t index = 0; index < count; ++index) {
      double unit = target.unit[present[index]] * per_size;
      double share = sums[present[index]] * unit;
      channels[index] = {sums[present[index]], unit, share};
      shares_squared_ += share * share;
    }
    least_size_ = std::max(target.least_size / size, std::numeric_limits<double>::min());
    noise = gain_of_rounding();
  }

  double shares_squared() const { return shares_squared_; }
  double least_size() const { return least_size_; }
  double undivided_score() const { return undivided_; }

  bool beats(double gain, double other) const { return gain > other * (1 + kTie) + noise; }

  // A cut whose gain is below this cannot be chosen, where another has that one.
  double floor_under(double gain) const { return gain * (1 - 3 * kTie) - 3 * noise; }

  // Whether it is Gini's whole impurity, to within far less than a tie.
  bool is_perfect(double gain) const {
    return target.criterion == Criterion::kGini && channels.size() == 2 &&
           gain >= 2 * channels[0].share * channels[1].share * (1 - kTie / 1024);
  }

  // Twice the fall in the loss from one Newton step.
  double score(int64_t sum) const {
    double gradient = target.gradient(sum);
    return gradient * gradient / (target.curvature(sum) + target.l2);
  }

  // Of the cut with these sums on its left; -inf if it is not allowed.
  double of(const int64_t* left) {
    if (target.is_newton()) {
      int64_t right = channels[0].total - left[0];
      if (std::min(target.curvature(left[0]), target.curvature(right)) < least_size_) return -kInfinity;
      double gain = score(left[0]) + score(right) - undivided_;
      return gain > noise ? gain : -kInfinity;
    }
    double left_size = 0;
    double right_size = 0;
    for (size_t index = 0; index < channels.size(); ++index) {
      left_size += left_[index] = left[index] * channels[index].unit;
      right_size += right_[index] = (channels[index].total - left[index]) * channels[index].unit;
    }
    if (std::min(left_size, right_size) < least_size_) return -kInfinity;
    double gain = impurity_gain(left_size, right_size);
    return gain > noise ? gain : 0;
  }

 private:
  // As in `functional/impurities.py`.
  double impurity_gain(double left_size, double right_size) const {
    double size = left_size + right_size;
    double sum = 0;
    if (target.criterion == Criterion::kGini) {
      for (size_t index = 0; index < channels.size(); ++index) {
        double difference = left_[index] * right_size - right_[index] * left_size;
        sum += difference * difference;
      }
      return sum / (left_size * right_size * size);
    }
    for (size_t index = 0; index < channels.size(); ++index) {
      double share = (left_[index] + right_[index]) / size;
      sum += divergence(left_[index], share * left_size) + divergence(right_[index], share * right_size);
    }
    return sum;
  }

  static double divergence(double weight, double expected) {
    if (weight == 0) return expected;
    if (weight == expected) return 0;
    double ratio = weight / expected;
    return expected * (ratio * std::log(ratio) - (ratio - 1));
  }

  double gain_of_rounding() {
    for (size_t index = 0; index < channels.size(); ++index)
      left_[index] = right_[index] = channels[index].share / 2;
    double* heaviest = std::max_element(right_.data(), right_.data() + channels.size());
    double more = *heaviest * kWeightRounding;
    *heaviest += more;
    return impurity_gain(0.5, 0.5 + more);
  }

  std::vector<double> left_;
  std::vector<double> right_;
  double shares_squared_ = 0;
  double least_size_ = 0;
  double undivided_ = 0;
};

// A bound on the gain of an impurity, which follows the moves of items in a few operations each.
//
// For the classes' shares t of the node and l of it on the left, with L = sum l, Gini's gain is
// sum (l - t L)^2 / (L (1 - L)). With each term divided by t that is chi-squared, which bounds the entropy's.
template <Criterion kCriterion>
class ImpurityBound {
 public:
  ImpurityBound(const Gains& gains, double* left)
      : channels_(gains.channels.data()), left_(left), shares_squared_(kIsGini ? gains.shares_squared() : 1) {
    std::fill_n(left, gains.channels.size(), 0);
  }

  void move_left(const Item& item) {
    const Gains::Channel& channel = channels_[item.channel];
    double moved = item.amount * channel.unit;
    double before = left_[item.channel];
    double after = left_[item.channel] = before + moved;
    left_squared_ += (kIsGini ? moved : moved / channel.share) * (before + after);
    twice_product_ += kIsGini ? moved * (2 * channel.share) : 2 * moved;
    size_ += moved;
  }

  bool may_reach(double gain) const {
    double quadratic = shares_squared_ + gain + kCancellation;
    return !(left_squared_ * (1 + kCancellation) < size_ * (twice_product_ + gain - size_ * quadratic));
  }

 private:
  static constexpr bool kIsGini = kCriterion == Criterion::kGini;
  static constexpr double kCancellation = 1e-7;  // More than sums of 2^29 terms can lose.

  const Gains::Channel* channels_;
  double* left_;
  double shares_squared_;
  double left_squared_ = 0;
  double twice_product_ = 0;
  double size_ = 0;
};

}  // namespace jaxclass

// The log-loss of one fold's rows, for two classes or the softmax, with its dual. `solvers/losses.py` is the
// definition. All is in double, as it is what proves a fit.
#pragma once

#include "quadratic.h"

namespace jaxclass {

template <class Real>
class LogLoss {
 public:
  // Only the outputs that are `free` count. With one output, the labels are 0 and 1.
  LogLoss(const Columns<Real>& columns, const int32_t* label, const Real* weight, Array<const bool> free)
      : outputs_(free.shape[0]),
        n_(columns.n),
        rows_(columns.rows.size()),
        free_(free),
        label_(n_, 0),
        weight_(n_, 0),
        wrong_(n_, 0),
        p_(outputs_ * n_, 0),
        spare_(2 * n_, 0) {
    for (size_t place = 0; place < rows_; ++place) {
      label_[place] = label[columns.rows[place]];
      weight_[place] = weight[columns.rows[place]];
      require(size_t(label_[place]) < classes(), "a label lies outside the classes");
    }
  }

  // The mean loss at margins [outputs, n]. What follows is of the last such call.
  double risk(const double* z) { return outputs_ == 1 ? of_two_classes(z) : of_the_softmax(z); }

  // Far on the wrong side the loss is straight, so a floor on the curvature gives Newton's step a length.
  JAXCLASS_VECTORIZED void expand(Quadratic<Real>& model) const {
    for (size_t output = 0; output < outputs_; ++output) {
      size_t first = output * n_;
      int32_t own = outputs_ == 1 ? 1 : output;
      for (size_t i = 0; i < n_; ++i) {
        double p = p_[first + i];
        double wrong = wrong_[i];
        double miss = label_[i] == own ? -wrong : p;
        double rest = label_[i] == own ? wrong : 1 - p;
        model.slope[first + i] = weight_[i] * miss;
        model.curvature[first + i] = weight_[i] * larger(p * rest, 0.01 * miss * miss);
      }
    }
    for (size_t first = 0; first < model.p.size(); first += n_) {
      for (size_t i = 0; i < n_; ++i) {
        model.p[first + i] = p_[first + i];
        model.mass[first + i] = weight_[i] * p_[first + i];
      }
    }
  }

  // The weighted slopes [outputs, n], scaled down class by class until each output's sum to 0.
  void balance(double* dual) {
    size_t count = classes();
    std::vector<double> flow(count * count);  // From each true class to each rival.
    for (size_t output = 0; output < outputs_; ++output) {
      for (size_t i = 0; i < rows_; ++i) {
        size_t rival = outputs_ == 1 ? 1 - label_[i] : output;
        flow[label_[i] * count + rival] += weight_[i] * (outputs_ == 1 ? wrong_[i] : p_[output * n_ + i]);
      }
    }
    factors_.assign(count, 1);
    for (size_t round = 0; round < kBalancingRounds; ++round) {
      for (size_t own = 0; own < count; ++own) {
        double in = 0;
        double out = 0;
        for (size_t other = 0; other < count; ++other) {
          in += other == own ? 0 : factors_[other] * flow[other * count + own];
          out += other == own ? 0 : flow[own * count + other];
        }
        factors_[own] = out > 0 ? in / out : 0;
      }
    }
    double largest = *std::max_element(factors_.begin(), factors_.end());
    for (double& factor : factors_) factor /= largest + 1e-300;
    for (size_t output = 0; output < outputs_; ++output) {
      int32_t own = outputs_ == 1 ? 1 : output;
      for (size_t i = 0; i < n_; ++i) {
        double rivals = outputs_ == 1 ? wrong_[i] : p_[output * n_ + i];
        dual[output * n_ + i] = weight_[i] * factors_[label_[i]] * (label_[i] == own ? -wrong_[i] : rivals);
      }
    }
  }

  // The rows' part of the dual objective, at a `share` of the balanced slopes.
  JAXCLASS_VECTORIZED double entropy(double share) {
    double* factor = spare_.data();
    for (size_t i = 0; i < n_; ++i) factor[i] = share * factors_[label_[i]];
    auto x_log_x = [](double x) { return x * logarithm(x); };
    double sum = sum_in_parts<double>(
        n_, [&](size_t i) { return weight_[i] * x_log_x(larger(1 - factor[i] * wrong_[i], 0.0)); });
    for (size_t output = 0; output < outputs_; ++output) {
      const double* rivals = outputs_ == 1 ? wrong_.data() : &p_[output * n_];
      int32_t own = outputs_ == 1 ? -1 : output;
      sum += sum_in_parts<double>(n_, [&](size_t i) {
        double term = weight_[i] * x_log_x(factor[i] * rivals[i]);
        return label_[i] == own ? 0 : term;
      });
    }
    return -sum;
  }

  // The root mean square of slopes before they are weighted.
  double size_of(const double* dual) const {
    double sum = 0;
    for (size_t i = 0; i < rows_; ++i) sum += dual[i] * dual[i] / weight_[i];
    return std::sqrt(sum);
  }

 private:
  static constexpr size_t kBalancingRounds = 30;

  size_t classes() const { return std::max<size_t>(outputs_, 2); }

  JAXCLASS_VECTORIZED double of_two_classes(const double* __restrict z) {
    double* __restrict p = p_.data();
    double* __restrict wrong = wrong_.data();
    double* __restrict loss = spare_.data();
    const int32_t* __restrict label = label_.data();
    for (size_t i = 0; i < n_; ++i) {
      double lead = label[i] == 1 ? z[i] : -z[i];
      double odds = exponential(-std::abs(lead));
      wrong[i] = (lead > 0 ? odds : 1) / (1 + odds);
      p[i] = (z[i] > 0 ? 1 : odds) / (1 + odds);
      loss[i] = log_one_plus(odds) - (lead < 0 ? lead : 0);
    }
    return sum_in_parts<double>(n_, [&](size_t i) { return weight_[i] * loss[i]; });
  }

  JAXCLASS_VECTORIZED double of_the_softmax(const double* __restrict z) {
    double* __restrict highest = spare_.data();
    double* __restrict own = spare_.data() + n_;
    double* __restrict rivals = wrong_.data();
    const int32_t* __restrict label = label_.data();
    std::fill_n(highest, n_, -kInfinity);
    std::fill_n(rivals, n_, 0);
    for (size_t output = 0; output < outputs_; ++output) {
      if (!free_[output]) continue;
      for (size_t i = 0; i < n_; ++i) highest[i] = larger(highest[i], z[output * n_ + i]);
    }
    for (int32_t output = 0; output < int32_t(outputs_); ++output) {
      if (!free_[output]) continue;
      double* __restrict odds = &p_[output * n_];
      for (size_t i = 0; i < n_; ++i) {
        odds[i] = exponential(z[output * n_ + i] - highest[i]);
        rivals[i] += label[i] == output ? 0 : odds[i];
      }
    }
    for (size_t i = 0; i < n_; ++i) own[i] = smaller(z[label[i] * n_ + i] - highest[i], 0.0);
    double* __restrict inverse = highest;
    for (size_t i = 0; i < n_; ++i) {
      double total = exponential(own[i]) + rivals[i];
      own[i] = own[i] == 0 && rivals[i] < 1 ? log_one_plus(rivals[i]) : logarithm(total) - own[i];
      inverse[i] = 1 / total;
      rivals[i] *= inverse[i];
    }
    for (size_t first = 0; first < p_.size(); first += n_) {
      for (size_t i = 0; i < n_; ++i) p_[first + i] *= inverse[i];
    }
    return sum_in_parts<double>(n_, [&](size_t i) { return weight_[i] * own[i]; });
  }

  size_t outputs_, n_, rows_;
  Array<const bool> free_;
  Packs<int32_t> label_;
  Packs<double> weight_;
  Packs<double> wrong_;  // The posterior of all classes but the row's own.
  Packs<double> p_;      // The posterior of each output.
  Packs<double> spare_;
  std::vector<double> factors_;
};

}  // namespace jaxclass

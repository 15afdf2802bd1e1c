// A proximal Newton step: coordinate descent on a quadratic model, over a working set of coefficients.
// Where sweeps gain little, conjugate gradients take over among the coefficients that are not 0.
#pragma once

#include "quadratic.h"
#include "threads.h"

namespace jaxclass {

template <class Real>
class Coordinates {
 public:
  using Shift = typename Quadratic<Real>::Shift;

  Coordinates(size_t outputs, size_t n, size_t d, const Threads& threads)
      : model(outputs, n), d_(d), threads_(threads) {}

  Quadratic<Real> model;
  std::vector<Coordinate<Real>> all;  // The intercepts come first.

  // Once `model` has changed. It gives the length of the least subgradient, where every curvature is 1.
  double measure() {
    std::vector<double> totals(model.outputs);
    double squares = 0;
    for (Coordinate<Real>& each : all) {
      model.measure(each, totals[each.output]);
      if (each.feature == d_) totals[each.output] = each.curvature;
      squares += each.violation() * each.violation() / each.stiffness();
    }
    return std::sqrt(squares);
  }

  // Set the targets, so that the model's least subgradient is about this short. It gives the passes taken.
  int32_t minimize(double enough, int32_t most_passes) {
    shift_ = model.no_shift();
    for (Coordinate<Real>& each : all) each.target = each.value;
    double before = kInfinity;
    int32_t passes = 0;
    while (passes < most_passes) {
      double movement = sweep();
      ++passes;
      if (!(movement > enough * enough)) break;
      bool is_slow = movement > kSlow * before;
      before = is_slow ? kInfinity : movement;
      if (is_slow) passes += conjugate_gradients(enough, most_passes - passes);
    }
    std::vector<double> of_means(model.outputs);
    for (const Coordinate<Real>& each : all) of_means[each.output] += each.mean * (each.target - each.value);
    for (Coordinate<Real>& each : all) each.target -= each.feature == d_ ? of_means[each.output] : 0;
    return passes;
  }

 private:
  static constexpr double kSlow = 0.35;  // A sweep's movement, as a share of the one's before it.
  static constexpr int32_t kMostGradients = 40;

  double slope_at_target(const Coordinate<Real>& each) const {
    return each.slope + model.response(each, shift_) + each.ridge * each.target;
  }

  // In a new order each time: any fixed one is far slower where all features are correlated.
  double sweep() {
    threads_.check_for_interrupt();
    order_.resize(all.size());
    for (uint32_t index = 0; index < all.size(); ++index) {
      uint32_t other = uint64_t(derived_seed(0, draws_++)) * (index + 1) >> 32;
      order_[index] = order_[other];
      order_[other] = index;
    }
    double movement = 0;
    for (size_t place = 0; place < order_.size(); ++place) {
      if (place + 1 < order_.size()) all[order_[place + 1]].prefetch();
      Coordinate<Real>& each = all[order_[place]];
      double drawn = each.target * each.stiffness() - slope_at_target(each);
      double target = (drawn - std::clamp(drawn, -each.threshold, each.threshold)) / each.stiffness();
      double change = target - each.target;
      if (change == 0 || !(each.curvature + each.ridge > 0)) continue;
      model.move(each, change, shift_);
      each.target = target;
      movement += each.stiffness() * change * change;
    }
    return movement;
  }

  struct Free {
    Coordinate<Real>* coordinate;
    double residual;
    double direction = 0;
    double step = 0;
  };

  // With every sign held as it is. It gives the passes taken.
  int32_t conjugate_gradients(double enough, int32_t most_passes) {
    std::vector<Free> free;
    Shift steepest = model.no_shift();              // That of the preconditioned residuals.
    auto add_to_steepest = [&](const Free& each) {  // While its column is still in the cache.
      model.move(*each.coordinate, each.residual / each.coordinate->stiffness(), steepest);
    };
    for (Coordinate<Real>& each : all) {
      if ((each.target == 0 && each.threshold > 0) || !(each.curvature + each.ridge > 0)) continue;
      free.push_back({&each, -slope_at_target(each) - std::copysign(each.threshold, each.target)});
      add_to_steepest(free.back());
    }
    Shift total = model.no_shift();
    Shift along = model.no_shift();
    double before = kInfinity;
    int32_t passes = 0;
    for (; passes < std::min(most_passes, kMostGradients); ++passes) {
      threads_.check_for_interrupt();
      double decrement = 0;
      for (const Free& each : free) decrement += each.residual * each.residual / each.coordinate->stiffness();
      if (!(decrement > enough * enough / 4)) break;
      add_multiple(along.data(), along.size(), Real(decrement / before), steepest.data());
      std::swap(along, steepest);
      steepest.assign(along.size(), 0);
      double of_ridge = 0;
      double if_uncorrelated = 0;
      for (Free& each : free) {
        each.direction = each.residual / each.coordinate->stiffness() + decrement / before * each.direction;
        of_ridge += each.coordinate->ridge * each.direction * each.direction;
        if_uncorrelated += each.coordinate->stiffness() * each.direction * each.direction;
      }
      double curvature = model.energy(along) + of_ridge;
      double least = 10 * kEpsilon<Real> * if_uncorrelated;
      double length = decrement / std::max(curvature, least);
      add_multiple(along.data(), along.size(), Real(length), total.data());
      size_t crossed = 0;
      for (size_t place = 0; place < free.size(); ++place) {
        if (place + 1 < free.size()) free[place + 1].coordinate->prefetch();
        Free& each = free[place];
        const Coordinate<Real>& own = *each.coordinate;
        each.step += length * each.direction;
        each.residual -= length * (model.response(own, along) + own.ridge * each.direction);
        add_to_steepest(each);
        crossed += crossing(each) < 1;
      }
      before = decrement;
      if (!(curvature > least) || 8 * crossed > free.size()) break;  // These signs were the wrong ones.
    }
    take_within_signs(free, total);
    return passes;
  }

  // The share of its step at which a coefficient reaches 0.
  static double crossing(const Free& each) {
    const Coordinate<Real>& own = *each.coordinate;
    return own.threshold > 0 && own.target * each.step < 0 ? -own.target / each.step : kInfinity;
  }

  // Some of the step, with each coefficient stopped at 0. Up to the first that is, it must lead downhill.
  void take_within_signs(const std::vector<Free>& free, const Shift& total) {
    double first = 1;
    for (const Free& each : free) first = std::min(first, crossing(each));
    double energy = model.energy(shift_);
    for (double wanted : {1.0, 0.5, 0.2, 0.0}) {
      double share = std::max(wanted, first);
      auto target = [&](const Free& each) {
        return crossing(each) <= share ? 0 : each.coordinate->target + share * each.step;
      };
      Shift trial = shift_;
      add_multiple(total.data(), total.size(), Real(share), trial.data());
      double rise = 0;
      for (const Free& each : free) {
        const Coordinate<Real>& own = *each.coordinate;
        if (crossing(each) < share) model.move(own, -own.target - share * each.step, trial);
        rise += own.slope * (target(each) - own.target) + own.penalty(target(each)) - own.penalty(own.target);
      }
      if (rise + (model.energy(trial) - energy) / 2 < 0) {
        for (const Free& each : free) each.coordinate->target = target(each);
        shift_ = std::move(trial);
        return;
      }
      if (share == first) return;
    }
  }

  Shift shift_;  // Of the margins, from each `value` to its `target`.
  size_t d_;
  const Threads& threads_;
  std::vector<uint32_t> order_;
  uint32_t draws_ = 0;
};

}  // namespace jaxclass

// One proximal Newton step for any loss of one output, from the derivatives that JAX gives.
// All is in the units of the unscaled X, and the last coefficient is the intercept.
#pragma once

#include "coordinates.h"

namespace jaxclass {

template <class Real>
class NewtonStep {
 public:
  explicit NewtonStep(Lane& lane) : X_(lane) {
    int64_t width = X_.d + 1;
    for (Array<const Real>* each : {&weight_, &slope_, &curvature_})
      *each = lane.input<Real>({int64_t(X_.n)});
    for (Array<const Real>* each : {&theta_, &threshold_, &ridge_, &urge_}) *each = lane.input<Real>({width});
    most_passes_ = lane.number<int32_t>();
    target_ = lane.output<Real>({width});
    passes_ = lane.output<int32_t>({});
  }

  void run(Threads& threads) {
    std::copy_n(theta_.data, X_.d + 1, target_.data);
    if (most_passes_ <= 0) return;
    Columns<Real> columns(X_, weight_.data);
    if (columns.rows.empty()) return;
    Coordinates<Real> working(1, columns.n, X_.d, threads);
    for (size_t place = 0; place < columns.rows.size(); ++place) {
      working.model.slope[place] = slope_[columns.rows[place]];
      working.model.curvature[place] = curvature_[columns.rows[place]];
    }
    for (uint32_t feature : working_set())
      working.all.push_back(
          {columns[feature], feature, 0, threshold_[feature], ridge_[feature], theta_[feature]});
    passes_[0] = working.minimize(kReduction * working.measure(), most_passes_);
    for (const Coordinate<Real>& each : working.all) target_[each.feature] = each.target;
  }

 private:
  static constexpr size_t kFewestAdded = 64;  // Or as many as are in use.
  static constexpr double kReduction = 0.05;  // Of the least subgradient.

  // The intercept, the coefficients in use, and those with the most urge to leave 0.
  std::vector<uint32_t> working_set() const {
    std::vector<uint32_t> chosen = {uint32_t(X_.d)};
    std::vector<std::pair<Real, uint32_t>> waiting;
    for (uint32_t feature = 0; feature < X_.d; ++feature) {
      if (theta_[feature] != 0) {
        chosen.push_back(feature);
      } else if (urge_[feature] > 0) {
        waiting.emplace_back(-urge_[feature], feature);
      }
    }
    size_t count = std::min(waiting.size(), std::max(kFewestAdded, chosen.size()));
    std::partial_sort(waiting.begin(), waiting.begin() + count, waiting.end());
    for (size_t place = 0; place < count; ++place) chosen.push_back(waiting[place].second);
    return chosen;
  }

  Features<Real> X_;
  Array<const Real> weight_, slope_, curvature_, theta_, threshold_, ridge_, urge_;
  int32_t most_passes_;
  Array<Real> target_;
  Array<int32_t> passes_;
};

}  // namespace jaxclass

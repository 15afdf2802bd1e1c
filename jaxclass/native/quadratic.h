// The quadratic model of a loss in the margins, seen along single coefficients.
#pragma once

#include "columns.h"

namespace jaxclass {

// One coefficient, in the units of the unscaled X. Its penalty is threshold |value| + ridge value^2 / 2.
template <class Real>
struct Coordinate {
  ColumnView<Real> column;
  uint32_t feature;
  uint32_t output;
  double threshold = 0;
  double ridge = 0;
  double value = 0;
  double earlier = 0;    // At the optimum before the last, along a path.
  double target = 0;     // Where the step that is being sought would take it.
  double slope = 0;      // Of the loss at `value`,
  double curvature = 0;  // and its curvature,
  Real mean = 0;         // when the intercept moves too, so as to take this off the column.

  double penalty(double at) const { return threshold * std::abs(at) + ridge * at * at / 2; }
  double stiffness() const { return curvature + ridge + 1e-300; }

  // The least subgradient of the objective.
  double violation() const {
    if (value == 0) return slope - std::clamp(slope, -threshold, threshold);
    return slope + ridge * value + std::copysign(threshold, value);
  }
};

// A row's Hessian is its `curvature`; or for the softmax, weight (diag(p) - p p').
// A *shift* is a change of all margins, [outputs, n], followed for the softmax by its mean under p, [n].
template <class Real>
class Quadratic {
 public:
  using Shift = Packs<Real>;

  Quadratic(size_t outputs, size_t n)
      : slope(outputs * n, 0),
        curvature(slope),
        p(outputs > 1 ? slope : Shift()),
        mass(p),
        outputs(outputs),
        n(n) {}

  Packs<Real> slope, curvature, p, mass;  // [outputs, n]. All but p have the rows' weights in them.
  const size_t outputs;
  const size_t n;

  Shift no_shift() const { return Shift((outputs + (outputs > 1)) * n, 0); }

  // A sparse column is not centred, which would fill it in.
  JAXCLASS_VECTORIZED void measure(Coordinate<Real>& along, double total_curvature) const {
    auto [x, rows, count] = along.column;
    const Real* first = &slope[along.output * n];
    const Real* second = &curvature[along.output * n];
    if (rows) {
      along.slope = along.curvature = 0;
      for (size_t entry = 0; entry < count; ++entry) {
        along.slope += x[entry] * first[rows[entry]];
        along.curvature += second[rows[entry]] * x[entry] * x[entry];
      }
      return;
    }
    const Real* values = x;
    Real sum = sum_in_parts<Real>(n, [&](size_t i) { return second[i] * values[i]; });
    Real mean = along.mean = total_curvature > 0 ? sum / total_curvature : 0;
    along.slope = sum_in_parts<Real>(n, [&](size_t i) { return first[i] * (values[i] - mean); });
    along.curvature =
        sum_in_parts<Real>(n, [&](size_t i) { return second[i] * (values[i] - mean) * (values[i] - mean); });
  }

  // How much the slope along a coordinate rises with a shift.
  JAXCLASS_VECTORIZED Real response(const Coordinate<Real>& along, const Shift& shift) const {
    const Real* x = along.column.values;
    const uint32_t* rows = along.column.rows;
    const Real* own = &shift[along.output * n];
    const Real* common = shift.data() + outputs * n;
    const Real* weight = outputs > 1 ? &mass[along.output * n] : curvature.data();
    Real mean = along.mean;
    if (rows) {
      Real sum = 0;
      for (size_t entry = 0; entry < along.column.count; ++entry) {
        size_t i = rows[entry];
        sum += x[entry] * weight[i] * (outputs > 1 ? own[i] - common[i] : own[i]);
      }
      return sum;
    }
    if (outputs == 1)
      return sum_in_parts<Real>(n, [&](size_t i) { return weight[i] * own[i] * (x[i] - mean); });
    return sum_in_parts<Real>(n, [&](size_t i) { return weight[i] * (own[i] - common[i]) * (x[i] - mean); });
  }

  JAXCLASS_VECTORIZED void move(const Coordinate<Real>& along, Real change, Shift& shift) const {
    const Real* __restrict x = along.column.values;
    const uint32_t* rows = along.column.rows;
    Real* __restrict own = &shift[along.output * n];
    Real* __restrict common = shift.data() + outputs * n;
    const Real* __restrict share = outputs > 1 ? &p[along.output * n] : nullptr;
    Real mean = along.mean;
    if (rows) {
      for (size_t entry = 0; entry < along.column.count; ++entry) {
        own[rows[entry]] += change * x[entry];
        if (share) common[rows[entry]] += change * x[entry] * share[rows[entry]];
      }
      return;
    }
    for (size_t i = 0; i < n; ++i) own[i] += change * (x[i] - mean);
    if (!share) return;
    for (size_t i = 0; i < n; ++i) common[i] += change * (x[i] - mean) * share[i];
  }

  // shift' Hessian shift.
  JAXCLASS_VECTORIZED double energy(const Shift& shift) const {
    if (outputs == 1)
      return sum_in_parts<double>(n, [&](size_t i) { return double(curvature[i]) * shift[i] * shift[i]; });
    double total = 0;
    const Real* common = shift.data() + outputs * n;
    for (size_t first = 0; first < outputs * n; first += n) {
      total += sum_in_parts<double>(n, [&](size_t i) {
        double lead = shift[first + i] - common[i];
        return mass[first + i] * lead * lead;
      });
    }
    return total;
  }
};

}  // namespace jaxclass

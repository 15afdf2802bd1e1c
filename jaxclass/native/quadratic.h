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
  double earlier = 0;       // At the optimum before the last, along a path.
  double target = 0;        // Where the step that is being sought would take it.
  double slope = 0;         // Of the loss at `value`,
  double curvature = 0;     // and its curvature,
  Real mean = 0;            // when the intercept moves too, so as to take this off the column.
  bool is_rounded = false;  // The Hessian is that of the rounded column. The slope is always exact.

  double penalty(double at) const { return threshold * std::abs(at) + ridge * at * at / 2; }
  double stiffness() const { return curvature + ridge + 1e-300; }

  // A column is too short for the processor to learn in time that it is being read.
  void prefetch() const {
    if (!is_rounded) return;
    for (size_t row = 0; row < column.count; row += kParts)
      __builtin_prefetch(column.rounded.codes + row, 0, 2);
  }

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
    auto [x, rows, count, rounded] = along.column;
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
    double coarseness = total_curvature * rounded.step * rounded.step;
    along.is_rounded = rounded.codes && coarseness < kUnfelt * along.curvature;
  }

  // How much the slope along a coordinate rises with a shift.
  JAXCLASS_VECTORIZED Real response(const Coordinate<Real>& along, const Shift& shift) const {
    auto [x, rows, count, rounded] = along.column;
    const Real* own = &shift[along.output * n];
    const Real* common = shift.data() + outputs * n;
    const Real* weight = outputs > 1 ? &mass[along.output * n] : curvature.data();
    if (along.is_rounded)
      return rounded.step * dense_response(rounded.codes, mean_code(along), weight, own, common);
    if (!rows) return dense_response(x, along.mean, weight, own, common);
    Real sum = 0;
    for (size_t entry = 0; entry < count; ++entry) {
      size_t i = rows[entry];
      sum += x[entry] * weight[i] * (outputs > 1 ? own[i] - common[i] : own[i]);
    }
    return sum;
  }

  JAXCLASS_VECTORIZED void move(const Coordinate<Real>& along, Real change, Shift& shift) const {
    auto [x, rows, count, rounded] = along.column;
    Real* own = &shift[along.output * n];
    Real* common = shift.data() + outputs * n;
    const Real* share = outputs > 1 ? &p[along.output * n] : nullptr;
    if (along.is_rounded)
      return dense_move(rounded.codes, mean_code(along), change * rounded.step, share, own, common);
    if (!rows) return dense_move(x, along.mean, change, share, own, common);
    for (size_t entry = 0; entry < count; ++entry) {
      own[rows[entry]] += change * x[entry];
      if (share) common[rows[entry]] += change * x[entry] * share[rows[entry]];
    }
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

 private:
  // Of a column's variance. Rounding adds a twelfth of its squared step, so less than float32's own error.
  static constexpr double kUnfelt = 1e-6;

  static JAXCLASS_INLINE Real mean_code(const Coordinate<Real>& along) {
    return (along.mean - along.column.rounded.origin) / along.column.rounded.step;
  }

  template <class Value>
  JAXCLASS_INLINE Real dense_response(const Value* x, Real mean, const Real* weight, const Real* own,
                                      const Real* common) const {
    if (outputs == 1)
      return sum_in_parts<Real>(n, [&](size_t i) { return weight[i] * own[i] * (x[i] - mean); });
    return sum_in_parts<Real>(n, [&](size_t i) { return weight[i] * (own[i] - common[i]) * (x[i] - mean); });
  }

  template <class Value>
  JAXCLASS_INLINE void dense_move(const Value* __restrict x, Real mean, Real change,
                                  const Real* __restrict share, Real* __restrict own,
                                  Real* __restrict common) const {
    for (size_t i = 0; i < n; ++i) own[i] += change * (x[i] - mean);
    if (!share) return;
    for (size_t i = 0; i < n; ++i) common[i] += change * (x[i] - mean) * share[i];
  }
};

}  // namespace jaxclass

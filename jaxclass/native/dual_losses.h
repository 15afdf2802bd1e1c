// What coordinate ascent on the dual needs of a loss. A row's `lead` is y h, and its `multiplier` is minus
// the slope of the loss in that. Raising the multiplier by 1 would raise the lead by `gain`.
#pragma once

#include "vectors.h"

namespace jaxclass {

enum class DualLoss : int32_t { kHinge, kSquaredHinge, kLogistic };

template <class Real>
struct Hinge {
  static JAXCLASS_INLINE Real value(Real lead) { return larger(1 - lead, Real(0)); }

  static JAXCLASS_INLINE Real dual(Real multiplier) { return multiplier; }

  static JAXCLASS_INLINE Real improved(Real multiplier, Real lead, Real gain) {
    return smaller(larger(multiplier + (1 - lead) / gain, Real(0)), Real(1));
  }
};

template <class Real>
struct SquaredHinge {
  static JAXCLASS_INLINE Real value(Real lead) { return Hinge<Real>::value(lead) * Hinge<Real>::value(lead); }

  static JAXCLASS_INLINE Real dual(Real multiplier) { return multiplier - multiplier * multiplier / 4; }

  static JAXCLASS_INLINE Real improved(Real multiplier, Real lead, Real gain) {
    return larger(multiplier + (1 - lead - multiplier / 2) / (gain + Real(0.5)), Real(0));
  }
};

template <class Real>
struct Logistic {
  static JAXCLASS_INLINE Real value(Real lead) {
    return log_one_plus(exponential(-std::abs(lead))) - smaller(lead, Real(0));
  }

  static JAXCLASS_INLINE Real dual(Real multiplier) {
    Real less = smaller(multiplier, 1 - multiplier);
    return (1 - less) * log_of_ratio(less / (2 - less)) - less * logarithm(less);
  }

  // Toward the root of logit(a) + lead + gain (a - multiplier).
  static JAXCLASS_INLINE Real improved(Real multiplier, Real lead, Real gain) {
    Real rest = lead - gain * multiplier;
    Real first = multiplier > 0 ? multiplier : 1 / (2 + gain);
    return nearer(nearer(first, rest, gain), rest, gain);
  }

 private:
  // Newton's step never passes the root if it is taken in a toward 1/2, and in logit(a) away from it.
  static JAXCLASS_INLINE Real nearer(Real a, Real rest, Real gain) {
    Real variance = a * (1 - a);
    Real step = -(logarithm(a / (1 - a)) + rest + gain * a) / (1 + gain * variance);
    Real inward = a + variance * step;
    inward = step > 0 ? smaller(inward, Real(0.5)) : larger(inward, Real(0.5));
    Real growth = 1 + std::abs(step) + step * step / 2;  // Less than exp(|step|).
    Real outward = step < 0 ? a / (a + (1 - a) * growth) : 1 - (1 - a) / (1 - a + a * growth);
    Real next = (a - Real(0.5)) * step < 0 ? inward : outward;
    return smaller(larger(next, Real(1e-18)), 1 - kEpsilon<Real>);
  }
};

}  // namespace jaxclass

// What a tree is fitted to. `models/trees/targets.py` is the definition.
//
// Each row adds a whole number to a channel: its weight to that of its class, or its gradient and curvature,
// as two halves, to the only one. Sums are exact, so they depend neither on the order of rows nor on threads.
#pragma once

#include "bits.h"

namespace jaxclass {

enum class Criterion : int32_t { kGini, kEntropy, kNewton };

constexpr double kWeightRounding = 0x1p-21;

using Sums = std::vector<int64_t>;  // By channel.

struct Rows {
  uint32_t* first;
  size_t count;

  uint32_t* begin() const { return first; }
  uint32_t* end() const { return first + count; }
};

inline int32_t gradient_in(int64_t amount) { return amount >> 32; }
inline int32_t curvature_in(int64_t amount) { return amount; }

// The sum of weight * |value|, in parts that the processor adds at once.
template <class Real>
JAXCLASS_VECTORIZED double weighted_size(const Real* weight, const Real* value, size_t count) {
  constexpr size_t kParts = 16;
  double parts[kParts] = {};
  size_t row = 0;
  for (; row + kParts <= count; row += kParts) {
    for (size_t part = 0; part < kParts; ++part)
      parts[part] += weight[row + part] * std::abs(value[row + part]);
  }
  for (; row < count; ++row) parts[0] += weight[row] * std::abs(value[row]);
  return std::accumulate(parts, parts + kParts, 0.0);
}

template <class Real>
JAXCLASS_VECTORIZED int64_t round_derivatives(const Real* weight, const Real* gradient, const Real* curvature,
                                              Real for_gradient, Real for_curvature, size_t count,
                                              int64_t* amount) {
  int64_t total = 0;
  for (size_t row = 0; row < count; ++row) {
    int32_t high = std::nearbyint(weight[row] * gradient[row] * for_gradient);
    int32_t low = std::nearbyint(weight[row] * curvature[row] * for_curvature);
    amount[row] = int64_t(high) * (int64_t(1) << 32) + std::max<int32_t>(low, weight[row] > 0);
    total += amount[row];
  }
  return total;
}

struct Target {
  Criterion criterion;
  size_t channels = 1;
  double l2 = 0;
  double min_leaf = 0;

  Scratch<int64_t> amount;  // Of each row of the table.
  std::vector<uint32_t> label;
  Sums total;
  std::vector<double> unit;  // As a share of the whole weight: of each class, or of gradient and curvature.
  double least_size = 0;     // Of a leaf.
  double newton_noise = 0;

  bool is_newton() const { return criterion == Criterion::kNewton; }
  uint32_t channel_of(uint32_t row) const { return is_newton() ? 0 : label[row]; }
  double gradient(int64_t sum) const { return gradient_in(sum) * unit[0]; }
  double curvature(int64_t sum) const { return curvature_in(sum) * unit[1]; }

  // Once `label` is set. False if the sample is of no use.
  bool take_weights(Rows sample, const std::vector<double>& weight) {
    std::vector<double> factor(channels);
    for (uint32_t row : sample) {
      if (label[row] >= channels) return false;
      factor[label[row]] += weight[row];
    }
    double whole = std::accumulate(factor.begin(), factor.end(), 0.0);
    if (!(whole > 0 && whole < kInfinity)) return false;
    unit.clear();
    for (double& each : factor) {
      each = magnifier(each, kClassBits, kLeastExponent);
      unit.push_back(1 / each / whole);
    }
    amount.resize(label.size());
    total.assign(channels, 0);
    for (uint32_t row : sample) {
      amount[row] = std::max<int64_t>(weight[row] * factor[label[row]], 1);
      total[label[row]] += amount[row];
    }
    least_size = min_leaf * (1 - kWeightRounding);
    return true;
  }

  // Of all rows of the table, each with its share of the sample's weight. False if they are not finite.
  template <class Real>
  bool take_derivatives(const Real* share, const Real* gradients, const Real* curvatures, size_t count) {
    double gradient_size = weighted_size(share, gradients, count);
    double curvature_size = weighted_size(share, curvatures, count);
    if (!(gradient_size + curvature_size < kInfinity)) return false;
    double for_gradient = magnifier(gradient_size, kNewtonBits, kLeastNewtonExponent);
    double for_curvature = magnifier(curvature_size, kNewtonBits, kLeastNewtonExponent);
    amount.resize(count);
    total = {round_derivatives<Real>(share, gradients, curvatures, for_gradient, for_curvature, count,
                                     amount.data())};
    unit = {1 / for_gradient, 1 / for_curvature};
    least_size = min_leaf * (1 - kWeightRounding) * curvature(total[0]);
    newton_noise = std::pow(kWeightRounding * gradient_size, 2) / (curvature(total[0]) + l2);
    return true;
  }

 private:
  static constexpr int kClassBits = 62;
  static constexpr int kNewtonBits = 30;
  static constexpr int kLeastExponent = -900;
  static constexpr int kLeastNewtonExponent = -90;

  // The power of two that brings a total to just under 2^bits.
  static double magnifier(double total, int bits, int least_exponent) {
    int exponent = least_exponent;
    if (total > 0) std::frexp(total, &exponent);
    return std::ldexp(1.0, bits - std::max(exponent, least_exponent));
  }
};

}  // namespace jaxclass

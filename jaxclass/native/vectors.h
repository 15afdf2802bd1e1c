// Arithmetic that the compiler can keep in vector registers, with the same result on every processor.
#pragma once

#include "bits.h"
#include "call.h"

#define JAXCLASS_INLINE inline __attribute__((always_inline))  // So that it gets its caller's instructions.

namespace jaxclass {

constexpr double kLogOfTwo = 0.6931471805599453;

template <class Real>
constexpr Real kEpsilon = std::numeric_limits<Real>::epsilon();

// A vector that is wider than the processor's registers would be kept in memory.
#if defined(JAXCLASS_CLONED) || defined(__AVX__)
constexpr size_t kRegisterBytes = 32;
#else
constexpr size_t kRegisterBytes = 16;
#endif

// `kWidth` numbers, on which +, - and * act at once. It may lie anywhere in an array of them.
template <class Real, size_t kWidth>
class __attribute__((may_alias)) PackOf {
 public:
  static JAXCLASS_INLINE PackOf& at(Real* first) { return *reinterpret_cast<PackOf*>(first); }
  static JAXCLASS_INLINE const PackOf& at(const Real* first) {
    return *reinterpret_cast<const PackOf*>(first);
  }

#define JAXCLASS_EACH_PART _Pragma("GCC unroll 8") for (size_t part = 0; part < kCount; ++part)
  JAXCLASS_INLINE PackOf() { JAXCLASS_EACH_PART parts_[part] = Part{}; }
  JAXCLASS_INLINE PackOf(const PackOf& other) { *this = other; }
  JAXCLASS_INLINE void operator=(const PackOf& other) {
    JAXCLASS_EACH_PART parts_[part] = other.parts_[part];
  }
  JAXCLASS_INLINE void operator+=(const PackOf& other) { *this = *this + other; }

#define JAXCLASS_OPERATOR(sign)                                                    \
  JAXCLASS_INLINE PackOf operator sign(const PackOf& other) const {                \
    PackOf result;                                                                 \
    JAXCLASS_EACH_PART result.parts_[part] = parts_[part] sign other.parts_[part]; \
    return result;                                                                 \
  }                                                                                \
  JAXCLASS_INLINE PackOf operator sign(Real other) const {                         \
    PackOf result;                                                                 \
    JAXCLASS_EACH_PART result.parts_[part] = parts_[part] sign other;              \
    return result;                                                                 \
  }
  JAXCLASS_OPERATOR(+)
  JAXCLASS_OPERATOR(-)
  JAXCLASS_OPERATOR(*)
#undef JAXCLASS_OPERATOR
#undef JAXCLASS_EACH_PART

 private:
  static constexpr size_t kBytes = std::min(kWidth * sizeof(Real), kRegisterBytes);
  static constexpr size_t kCount = kWidth * sizeof(Real) / kBytes;
  typedef Real Part __attribute__((vector_size(kBytes), aligned(sizeof(Real)), may_alias));

  Part parts_[kCount];
};

// A vector that begins at a line of the cache, so that no pack in it straddles two.
template <class T>
struct OnALine : Uncleared<T> {
  static constexpr std::align_val_t kLine{64};
  template <class Other>
  struct rebind {
    using other = OnALine<Other>;
  };
  T* allocate(size_t count) {
    void* first = ::operator new(count * sizeof(T), kLine);
    prefer_large_pages(first, count * sizeof(T));
    return static_cast<T*>(first);
  }
  void deallocate(T* first, size_t) { ::operator delete(first, kLine); }
};
template <class T>
using Packs = std::vector<T, OnALine<T>>;

inline size_t rounded_up(size_t count, size_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

// By value, as those of the standard library leave a branch in the loop.
template <class Real>
JAXCLASS_INLINE Real larger(Real one, Real other) {
  return one < other ? other : one;
}

template <class Real>
JAXCLASS_INLINE Real smaller(Real one, Real other) {
  return other < one ? other : one;
}

// For x that is not positive, to the last digit or so, and with no call that would keep a loop scalar.
JAXCLASS_INLINE float exponential(float x) {
  constexpr float kRounder = 0x1.8p23f;  // A sum with it has no fraction.
  constexpr float kLog2High = 0.693359375f;
  constexpr float kLog2Low = -2.12194440e-4f;
  x = x < -87 ? -87 : x;
  float biased = x * 1.44269504f + kRounder;
  float twos = biased - kRounder;
  float rest = x - twos * kLog2High - twos * kLog2Low;
  float series = 1.0f / 5040;
  for (float coefficient : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f})
    series = series * rest + coefficient;
  return series * bits_as<float>((bits_as<uint32_t>(biased) + 127) << 23);
}

JAXCLASS_INLINE double exponential(double x) {
  constexpr double kRounder = 0x1.8p52;
  constexpr double kLog2High = 0x1.62e42fee00000p-1;
  constexpr double kLog2Low = 0x1.a39ef35793c76p-33;
  x = x < -708 ? -708 : x;
  double biased = x * 1.4426950408889634 + kRounder;
  double twos = biased - kRounder;
  double rest = x - twos * kLog2High - twos * kLog2Low;
  double series = 1;
#pragma GCC unroll 13
  for (int power = 13; power > 0; --power) series = 1 + series * (rest * (1.0 / power));
  return series * bits_as<double>((bits_as<uint64_t>(biased) + 1023) << 52);
}

// 2^x for x that is not positive, to a digit less and in fewer steps. It stays far above the subnormal
// numbers.
JAXCLASS_INLINE float power_of_two(float x) {
  constexpr float kRounder = 0x1.8p23f;
  x = x < -80 ? -80 : x;
  float biased = x + kRounder;
  float rest = x - (biased - kRounder);
  float fit = 0.00132647291f;  // The polynomial of the least relative error that is exact at 0.
  for (float coefficient : {0.00967151264f, 0.0555073374f, 0.240222421f, 0.693146978f, 1.0f})
    fit = fit * rest + coefficient;
  return bits_as<float>(bits_as<uint32_t>(fit) + (bits_as<uint32_t>(biased) << 23));
}

JAXCLASS_INLINE double power_of_two(double x) { return exponential(std::max(x * kLogOfTwo, -600.0)); }

// log((1 + s) / (1 - s)) for |s| up to 1/3, by its series.
template <class Real>
JAXCLASS_INLINE Real log_of_ratio(Real s) {
  constexpr int kTerms = sizeof(Real) == 4 ? 7 : 16;
  Real series = 0;
#pragma GCC unroll 16
  for (int term = kTerms - 1; term >= 0; --term) series = series * (s * s) + Real(2) / (2 * term + 1);
  return series * s;
}

// log(1 + x) for x from 0 to 1.
template <class Real>
JAXCLASS_INLINE Real log_one_plus(Real x) {
  return log_of_ratio(x / (2 + x));
}

// For a finite x that is not negative. That of 0 is finite, so that 0 log 0 is 0.
template <class Real>
JAXCLASS_INLINE Real logarithm(Real x) {
  using Key = KeyOf<Real>;
  constexpr int kFraction = std::numeric_limits<Real>::digits - 1;
  Key shifted = bits_as<Key>(x) - bits_as<Key>(Real(0.75));
  Key twos = shifted & ~((Key(1) << kFraction) - 1);
  Real rest = bits_as<Real>(Key(bits_as<Key>(x) - twos));  // From 0.75 to 1.5.
  int32_t exponent = std::make_signed_t<Key>(twos) >> kFraction;
  return Real(exponent) * Real(kLogOfTwo) + log_of_ratio((rest - 1) / (rest + 1));
}

// The sum of `term(index)` below a `count` that is a multiple of kParts, in that many parts.
constexpr size_t kParts = 32;

template <class Sum, class Term>
JAXCLASS_INLINE Sum sum_in_parts(size_t count, Term term) {
  Sum parts[kParts] = {};
  for (size_t first = 0; first < count; first += kParts) {
#pragma GCC unroll 4  // Unrolled whole before it is vectorized, it would stay scalar.
    for (size_t part = 0; part < kParts; ++part) parts[part] += term(first + part);
  }
  for (size_t part = 0; part < 16; ++part) parts[part] += parts[part + 16];
  for (size_t part = 0; part < 8; ++part) parts[part] += parts[part + 8];
  for (size_t part = 0; part < 4; ++part) parts[part] += parts[part + 4];
  return (parts[0] + parts[2]) + (parts[1] + parts[3]);
}

}  // namespace jaxclass

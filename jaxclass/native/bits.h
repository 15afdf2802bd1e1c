// Small tools of the inner loops.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <numeric>
#include <type_traits>
#include <utility>
#include <vector>

// A function is compiled for each of these, and the loader picks the one that the processor has.
// Clang cannot do so for templates.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define JAXCLASS_CLONED
#define JAXCLASS_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define JAXCLASS_VECTORIZED
#endif

namespace jaxclass {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class To, class From>
To bits_as(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  std::memcpy(&result, &value, sizeof(To));
  return result;
}

// A vector whose new elements are not cleared, for arrays that are about to be filled.
template <class T>
struct Uncleared : std::allocator<T> {
  template <class Other>
  struct rebind {
    using other = Uncleared<Other>;
  };
  template <class Element, class... Values>
  void construct(Element* place, Values&&... values) {
    if constexpr (sizeof...(Values) == 0) {
      new (place) Element;
    } else {
      new (place) Element(std::forward<Values>(values)...);
    }
  }
};
template <class T>
using Scratch = std::vector<T, Uncleared<T>>;

// Small arrays that stay where they are, and are all given back at once.
template <class T>
class Pool {
 public:
  // Of one `count` in all calls. The elements hold whatever they last did.
  T* take(size_t count) {
    if (taken_ == blocks_.size() * kArrays) blocks_.emplace_back(new T[kArrays * count]);
    T* array = &blocks_[taken_ / kArrays][taken_ % kArrays * count];
    ++taken_;
    return array;
  }

  void clear() { taken_ = 0; }

 private:
  static constexpr size_t kArrays = 128;
  std::vector<std::unique_ptr<T[]>> blocks_;
  size_t taken_ = 0;
};

// In four parts, which the processor adds at once.
template <class Real>
Real sum_of(const Real* values, size_t count) {
  Real parts[4] = {};
  size_t index = 0;
  for (; index + 4 <= count; index += 4) {
    for (size_t part = 0; part < 4; ++part) parts[part] += values[index + part];
  }
  for (; index < count; ++index) parts[0] += values[index];
  return (parts[0] + parts[1]) + (parts[2] + parts[3]);
}

template <class Real>
using KeyOf = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;

// An integer in the order of the real numbers, with NaN last.
template <class Real>
KeyOf<Real> sort_key(Real value) {
  using Key = KeyOf<Real>;
  constexpr Key sign = Key(1) << (8 * sizeof(Key) - 1);
  if (std::isnan(value)) return ~Key(0);
  Key size = bits_as<Key>(std::abs(value));
  return value < 0 ? sign - size : sign + size;
}

template <class Real>
Real value_of_key(KeyOf<Real> key) {
  using Key = KeyOf<Real>;
  constexpr Key sign = Key(1) << (8 * sizeof(Key) - 1);
  return key < sign ? -bits_as<Real>(Key(sign - key)) : bits_as<Real>(Key(key - sign));
}

template <class Key>
struct Keyed {
  Key key;
  uint32_t row;
};

// A stable radix sort, which skips the bytes that all keys share.
template <class Key>
void sort_by_key(Keyed<Key>* items, size_t count, Scratch<Keyed<Key>>& spare) {
  constexpr size_t kFew = 48;
  if (count <= kFew) {
    for (size_t index = 1; index < count; ++index) {
      Keyed<Key> item = items[index];
      size_t place = index;
      for (; place > 0 && items[place - 1].key > item.key; --place) items[place] = items[place - 1];
      items[place] = item;
    }
    return;
  }
  Key differing = 0;
  for (size_t index = 0; index < count; ++index) differing |= items[index].key ^ items[0].key;
  spare.resize(count);
  Keyed<Key>* from = items;
  Keyed<Key>* to = spare.data();
  for (size_t shift = 0; shift < 8 * sizeof(Key); shift += 8) {
    if (uint8_t(differing >> shift) == 0) continue;
    size_t place[256] = {};
    for (size_t index = 0; index < count; ++index) ++place[uint8_t(from[index].key >> shift)];
    size_t total = 0;
    for (size_t& each : place) total += std::exchange(each, total);
    for (size_t index = 0; index < count; ++index)
      to[place[uint8_t(from[index].key >> shift)]++] = from[index];
    std::swap(from, to);
  }
  if (from != items) std::copy_n(from, count, items);
}

// The finalizer of MurmurHash3, as `functional.draws.mix`.
inline uint32_t mix(uint32_t value) {
  value = (value ^ (value >> 16)) * 0x85EBCA6Bu;
  value = (value ^ (value >> 13)) * 0xC2B2AE35u;
  return value ^ (value >> 16);
}

inline uint32_t derived_seed(uint32_t seed, uint32_t number) {
  return mix(seed + (number + 1) * 0x9E3779B9u);
}

}  // namespace jaxclass

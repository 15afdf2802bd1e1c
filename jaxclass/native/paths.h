// Sort the lanes of a call into those that can share work.
#pragma once

#include <deque>

#include "bits.h"
#include "call.h"

namespace jaxclass {

// Each lane's arguments and results, as a `Fit` reads them.
template <class Real, class Fit>
std::deque<Fit> read_lanes(const Call& call) {
  std::deque<Fit> fits;
  for (size_t number = 0; number < call.lanes(); ++number) {
    Lane lane = call.lane<Real>(number);
    fits.emplace_back(lane);
  }
  return fits;
}

template <class Fit>
using Group = std::vector<const Fit*>;

template <class Fit>
Group<Fit> all_of(const std::deque<Fit>& fits) {
  Group<Fit> all;
  for (const Fit& fit : fits) all.push_back(&fit);
  return all;
}

template <class Fit>
std::vector<Group<Fit>> grouped(const Group<Fit>& fits, bool (Fit::*is_like)(const Fit&) const) {
  std::vector<Group<Fit>> groups;
  for (const Fit* fit : fits) {
    auto group = std::find_if(groups.rbegin(), groups.rend(),
                              [&](const Group<Fit>& each) { return (fit->*is_like)(*each[0]); });
    (group == groups.rend() ? groups.emplace_back() : *group).push_back(fit);
  }
  return groups;
}

// Whether two arrays hold the same, which `vmap` may have copied.
template <class T>
bool alike(const Array<T>& one, const Array<T>& other) {
  size_t bytes = one.shape[0] * one.shape[1] * one.shape[2] * sizeof(T);
  return one == other || bytes == 0 || std::memcmp(one.data, other.data, bytes) == 0;
}

// The largest `penalty()` first.
template <class Fit>
void sort_down_the_path(Group<Fit>& fits) {
  std::stable_sort(fits.begin(), fits.end(), [](const Fit* one, const Fit* other) {
    return sort_key(one->penalty()) > sort_key(other->penalty());
  });
}

// A share of the objective, as `solvers.duality.reported` and `is_closed` read it.
template <class Real>
struct Gap {
  static constexpr double kRounding = 20 * std::numeric_limits<Real>::epsilon();

  static double reported(double gap) { return gap < 0 && gap >= -kRounding ? 0 : gap; }

  static bool is_closed(double gap, double tolerance) {
    return reported(gap) >= 0 && gap <= std::max(tolerance, kRounding);
  }
};

}  // namespace jaxclass

// From a cut to the rule that a node keeps. `models/trees/rules.py` is the definition.
#pragma once

#include "search.h"

namespace jaxclass {

struct Term {
  uint32_t column;
  double coefficient;
  double credit;  // Its share of the gain.
};

struct Rule {
  Cut cut;
  std::vector<Term> oblique;  // Empty for a rule on one column.
  double threshold = 0;
  double nudge = 0;
};

// Halfway between the two sides' nearest values; or infinity, if only missing ones go right.
template <class Real>
void place_between(Rule& rule, Real low, Real high) {
  if (std::isnan(high)) {
    rule.threshold = kInfinity;
    return;
  }
  // A new value at the very middle goes left, however its units were rounded.
  Real rounding = 4 * std::numeric_limits<Real>::epsilon() * std::max(std::abs(low), std::abs(high));
  Real middle = low / 2 + high / 2 + std::min(rounding, (high - low) / 8);
  Real threshold = middle < high ? middle : low;
  rule.threshold = threshold;
  rule.nudge = ((threshold - low) - (high - threshold)) / 2;
}

inline void place_threshold(Rule& rule, const Table& table, double low, double high) {
  table.in_double() ? place_between<double>(rule, low, high) : place_between<float>(rule, low, high);
}

inline Rule rule_for(Cut cut, const Table& table) {
  Rule rule = {std::move(cut), {}};
  const Column& column = table.columns[rule.cut.column];
  if (!column.is_set)
    place_threshold(rule, table, table.highest(column, rule.cut.low), table.lowest(column, rule.cut.high));
  return rule;
}

inline double value_of(const Table& table, uint32_t column, uint32_t row) {
  double value;
  table.with_codes(column, [&](auto code_of) { value = table.lowest(table.columns[column], code_of(row)); });
  return value;
}

inline double project(const Table& table, const std::vector<Term>& terms, uint32_t row) {
  double sum = 0;
  for (const Term& term : terms) {
    if (term.coefficient != 0) sum += term.coefficient * value_of(table, term.column, row);
  }
  return table.in_double() ? sum : float(sum);
}

// `use(goes_right)`, where that takes a code. A category that the node lacks goes the way of `missing_right`.
template <class Use>
void with_test_of_codes(const Rule& rule, const Table& table, Use use) {
  const Cut& cut = rule.cut;
  const Column& column = table.columns[cut.column];
  if (column.is_set) {
    std::vector<uint8_t> side(column.codes, cut.missing_right);
    for (size_t place = 0; place < cut.categories.size(); ++place)
      side[cut.categories[place]] = place > cut.low;
    return use([sides = side.data()](uint32_t code) { return sides[code]; });
  }
  uint32_t border = cut.low + 1;  // The first code that goes right.
  for (uint32_t end = cut.high; border < end;) {
    uint32_t middle = border + (end - border) / 2;
    table.lowest(column, middle) > rule.threshold ? end = middle : border = middle + 1;
  }
  uint32_t span = column.codes + cut.missing_right - border;
  use([=](uint32_t code) { return code - border < span; });
}

// The same, where it takes a row.
template <class Use>
void with_test(const Rule& rule, const Table& table, Use use) {
  if (!rule.oblique.empty()) {
    return use([&](uint32_t row) {
      double value = project(table, rule.oblique, row);
      return std::isnan(value) ? rule.cut.missing_right : value > rule.threshold;
    });
  }
  with_test_of_codes(rule, table, [&](auto goes_right) {
    table.with_codes(rule.cut.column,
                     [&](auto code_of) { use([=](uint32_t row) { return goes_right(code_of(row)); }); });
  });
}

}  // namespace jaxclass

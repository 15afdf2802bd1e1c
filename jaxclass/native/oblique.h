// A rule on a weighted sum of columns. `models/trees/oblique.py` is the definition.
#pragma once

#include "rules.h"

namespace jaxclass {

class Oblique {
 public:
  Oblique(const Table& table, const Target& target, Search& search, Rows rows)
      : table_(table), target_(target), search_(search), gains_(search.gains), rows_(rows) {}

  // Regress, on the best single columns, the share of a row's class that the best rule so far sends right.
  Rule rule(const Rule& axis, size_t terms) {
    std::vector<Cut>& cuts = search_.cuts;
    cuts.erase(
        std::remove_if(cuts.begin(), cuts.end(), [](const Cut& cut) { return !cut.categories.empty(); }),
        cuts.end());
    while (terms_.size() < terms && !cuts.empty()) {
      auto best = first_best(cuts, gains_);
      terms_.push_back({best->column, 0, 0});
      cuts.erase(best);
    }
    if (terms_.size() < 2 || !regress(covariance(axis))) return {};

    Scratch<Keyed<uint64_t>> entries;
    Scratch<Keyed<uint64_t>> spare;
    for (uint32_t row : rows_) entries.push_back({sort_key(project(table_, terms_, row)), row});
    sort_by_key(entries.data(), entries.size(), spare);
    constexpr uint32_t kMissing = UINT32_MAX;
    std::vector<double> values;
    search_.sweep.items.clear();
    for (const auto& entry : entries) {
      double value = value_of_key<double>(entry.key);
      if (!std::isnan(value) && (values.empty() || values.back() != value)) values.push_back(value);
      search_.sweep.items.push_back(
          search_.item_of(std::isnan(value) ? kMissing : values.size() - 1, entry.row));
    }
    Rule rule = {search_.sweep.of_numbers(kMissing, gains_.floor_under(axis.cut.gain)), terms_};
    if (!rule.cut.exists()) return {};
    place_threshold(rule, table_, values[rule.cut.low],
                    rule.cut.high == kMissing ? NAN : values[rule.cut.high]);
    return rule;
  }

 private:
  static constexpr double kRidge = 1e-2;
  static constexpr double kMeansRounding = 1e-12;

  using Square = std::vector<std::vector<double>>;

  const Gains::Channel& channel_of(uint32_t row) const {
    return gains_.channels[gains_.own[target_.label[row]]];
  }
  double weight(uint32_t row) const { return target_.amount[row] * channel_of(row).unit; }

  // Of the terms and, last, of what they are to predict; over the rows that miss none.
  Square covariance(const Rule& axis) const {
    Sums right(target_.channels);
    with_test(axis, table_, [&](auto goes_right) {
      for (uint32_t row : rows_) {
        if (goes_right(row)) right[target_.label[row]] += target_.amount[row];
      }
    });
    size_t width = terms_.size() + 1;
    std::vector<double> x(width);
    auto each_whole_row = [&](auto visit) {
      for (uint32_t row : rows_) {
        for (size_t term = 0; term + 1 < width; ++term) x[term] = value_of(table_, terms_[term].column, row);
        x.back() = double(right[target_.label[row]]) / channel_of(row).total;
        if (std::none_of(x.begin(), x.end(), [](double value) { return std::isnan(value); }))
          visit(weight(row));
      }
    };
    double size = 0;
    std::vector<double> mean(width);
    each_whole_row([&](double weight) {
      size += weight;
      for (size_t term = 0; term < width; ++term) mean[term] += weight * x[term];
    });
    Square covariance(width, std::vector<double>(width));
    if (size == 0) return covariance;
    for (double& each : mean) each /= size;
    each_whole_row([&](double weight) {
      for (size_t term = 0; term < width; ++term) x[term] -= mean[term];
      for (size_t one = 0; one < width; ++one) {
        double weighted = weight / size * x[one];
        for (size_t other = 0; other < width; ++other) covariance[one][other] += weighted * x[other];
      }
    });
    for (size_t term = 0; term < width; ++term) {
      if (std::sqrt(covariance[term][term]) <= kMeansRounding * std::abs(mean[term]))
        covariance[term][term] = 0;
    }
    return covariance;
  }

  // Set the terms, so that their sum has the variance 1. False if it would be constant.
  bool regress(const Square& covariance) {
    size_t count = terms_.size();
    if (covariance[count][count] == 0) return false;
    std::vector<double> unit(count);
    for (size_t term = 0; term < count; ++term)
      unit[term] = covariance[term][term] > 0 ? 1 / std::sqrt(covariance[term][term]) : 0;
    Square correlation(count, std::vector<double>(count));
    std::vector<double> direction(count);
    for (size_t one = 0; one < count; ++one) {
      for (size_t other = 0; other < count; ++other)
        correlation[one][other] = covariance[one][other] * unit[one] * unit[other];
      direction[one] = covariance[one][count] * unit[one];
    }
    solve_with_ridge(correlation, direction);

    double variance = 0;
    double length = 0;
    for (size_t one = 0; one < count; ++one) {
      length += std::abs(direction[one]);
      for (size_t other = 0; other < count; ++other)
        variance += direction[one] * correlation[one][other] * direction[other];
    }
    if (!(variance > kWeightRounding * kWeightRounding * covariance[count][count])) return false;
    for (size_t term = 0; term < count; ++term) {
      double coefficient = direction[term] * unit[term] / std::sqrt(variance);
      terms_[term].coefficient = table_.in_double() ? coefficient : float(coefficient);
      terms_[term].credit = std::abs(direction[term]) / length;
    }
    return true;
  }

  // By Gauss-Jordan elimination, which needs no pivoting as the matrix is positive definite.
  static void solve_with_ridge(Square matrix, std::vector<double>& vector) {
    size_t count = vector.size();
    for (size_t row = 0; row < count; ++row) matrix[row][row] += kRidge;
    for (size_t pivot = 0; pivot < count; ++pivot) {
      for (size_t row = 0; row < count; ++row) {
        if (row == pivot) continue;
        double factor = matrix[row][pivot] / matrix[pivot][pivot];
        for (size_t column = pivot; column < count; ++column)
          matrix[row][column] -= factor * matrix[pivot][column];
        vector[row] -= factor * vector[pivot];
      }
    }
    for (size_t row = 0; row < count; ++row) vector[row] /= matrix[row][row];
  }

  const Table& table_;
  const Target& target_;
  Search& search_;
  const Gains& gains_;
  Rows rows_;
  std::vector<Term> terms_;
};

}  // namespace jaxclass

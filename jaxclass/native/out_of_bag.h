// A forest's error after each tree, on the rows that it did not draw. `models/trees/forest.py` is the
// definition.
#pragma once

#include "bits.h"
#include "threads.h"

namespace jaxclass {

template <class Real>
class OutOfBag {
 public:
  explicit OutOfBag(Lane& lane) {
    sums_ = lane.input<Real>({kAny, kAny, kAny});
    int64_t trees = sums_.shape[0];
    leaf_ = lane.input<int32_t>({trees, kAny});
    int64_t n = leaf_.shape[1];
    copies_ = lane.input<uint8_t>({trees, n});
    label_ = lane.input<int32_t>({n});
    weight_ = lane.input<Real>({n});
    errors_ = lane.output<Real>({trees});
    require(sums_.shape[2] > 0, "there are no classes");
  }

  void run(Threads& threads) {
    size_t trees = leaf_.shape[0];
    size_t n = leaf_.shape[1];
    size_t parts = std::clamp<size_t>(n / kLeastRows, 1, kMostParts);  // The same on any number of threads.
    std::vector<Tally> tallies(parts * trees);
    threads.each(
        parts, [&](size_t part) { judge(n * part / parts, n * (part + 1) / parts, &tallies[part * trees]); });
    for (size_t tree = 0; tree < trees; ++tree) {
      Tally all;
      for (size_t part = 0; part < parts; ++part) {
        all.wrong += tallies[part * trees + tree].wrong;
        all.judged += tallies[part * trees + tree].judged;
      }
      errors_[tree] = all.wrong / all.judged;
    }
  }

 private:
  static constexpr size_t kLeastRows = 4096;
  static constexpr size_t kMostParts = 256;
  static constexpr size_t kAhead = 8;
  static constexpr double kTie = 1e-5;

  struct Tally {
    double wrong = 0;
    double judged = 0;
  };

  void judge(size_t begin, size_t end, Tally* tallies) const {
    auto [trees, room, classes] = sums_.shape;
    size_t n = leaf_.shape[1];
    size_t count = end - begin;
    std::vector<Real> votes(count * classes);
    std::vector<Tally> verdicts(count);
    Scratch<uint32_t> left_out(count + 1);
    for (int64_t tree = 0; tree < trees; ++tree) {
      size_t found = 0;
      for (size_t row = begin; row < end; ++row) {
        left_out[found] = row;
        found += (copies_[tree * n + row] == 0) & (weight_[row] > 0);
      }
      auto leaf_of = [&, room = room, classes = classes](size_t index) {
        int32_t leaf = leaf_[tree * n + left_out[std::min(index, found - 1)]];
        require(0 <= leaf && leaf < room, "a leaf lies outside its tree");
        return &sums_[(tree * room + leaf) * classes];
      };
      for (size_t index = 0; index < found; ++index) {
        __builtin_prefetch(leaf_of(index + kAhead));
        size_t row = left_out[index];
        bool is_right = add_vote(leaf_of(index), classes, label_[row], &votes[(row - begin) * classes]);
        verdicts[row - begin] = {double(weight_[row]) * !is_right, weight_[row]};
      }
      Tally tally;
      for (Tally verdict : verdicts) tally = {tally.wrong + verdict.wrong, tally.judged + verdict.judged};
      tallies[tree] = tally;
    }
  }

  // It tells whether the row's own class then leads.
  static bool add_vote(const Real* sums, size_t classes, int32_t label, Real* votes) {
    if (size_t(label) >= classes) return false;
    Real total = sum_of(sums, classes);
    total = total > 0 ? total : 1;
    for (size_t index = 0; index < classes; ++index) votes[index] += sums[index] / total;
    int32_t ahead = 0;  // Of the row's own class, where ties go to the first.
    Real above = votes[label] * Real(1 + kTie);
    Real below = votes[label] * Real(1 - kTie);
    for (int32_t index = 0; index < int32_t(classes); ++index)
      ahead += (votes[index] > above) | ((votes[index] >= below) & (index < label));
    return ahead == 0;
  }

  Array<const Real> sums_, weight_;
  Array<const int32_t> leaf_, label_;
  Array<const uint8_t> copies_;
  Array<Real> errors_;
};

}  // namespace jaxclass

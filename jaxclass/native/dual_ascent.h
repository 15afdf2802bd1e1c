// A linear model with an L2 penalty on a sparse X, by coordinate ascent on the dual (Hsieh et al. 2008).
// `solvers/multipliers.py` and `solvers/conjugate.py` find the same optima, and are the definition.
//
// Several lanes go through the rows together, as the elements of one vector. The intercept moves as a feature
// would, and after each pass as in the method of multipliers, so that in the end it bears no penalty.
#pragma once

#include "dual_losses.h"
#include "matrix.h"
#include "paths.h"
#include "threads.h"

#define JAXCLASS_EACH_LANE _Pragma("GCC unroll 1") for (size_t lane = 0; lane < kWidth; ++lane)

namespace jaxclass {

template <class Real>
struct DualFit {
  Features<Real> X;
  DualLoss loss;
  Array<const Real> y, weight;
  Real l2, tolerance;
  int32_t max_iterations;
  Array<Real> theta, multipliers, objective, gap;
  Array<int32_t> iterations;
  Array<bool> converged;

  explicit DualFit(Lane& lane) : X(lane) {
    require(X.is_sparse, "X must be sparse");
    int32_t number = lane.number<int32_t>();
    require(number >= 0 && number <= int32_t(DualLoss::kLogistic), "there is no such loss");
    loss = DualLoss(number);
    y = lane.input<Real>({int64_t(X.n)});
    weight = lane.input<Real>({int64_t(X.n)});
    l2 = lane.number<Real>();
    tolerance = lane.number<Real>();
    max_iterations = lane.number<int32_t>();
    theta = lane.output<Real>({1, int64_t(X.d) + 1});
    multipliers = lane.output<Real>({int64_t(X.n)});
    objective = lane.output<Real>({});
    gap = lane.output<Real>({});
    iterations = lane.output<int32_t>({});
    converged = lane.output<bool>({});
  }

  Real penalty() const { return l2; }

  bool has_rows_of(const DualFit& other) const {
    return X == other.X && loss == other.loss && max_iterations == other.max_iterations;
  }

  bool can_be_solved() const {
    bool has_class[2] = {};
    for (size_t row = 0; row < X.n && !(has_class[0] && has_class[1]); ++row)
      has_class[y[row] > 0] |= weight[row] > 0;
    return has_class[0] && has_class[1] && l2 > 0 && l2 < kInfinity;
  }
};

template <class Real, size_t kWidth, class Loss>
class Bundle {
 public:
  // `lengths` are the rows' squared lengths.
  Bundle(Group<DualFit<Real>> fits, const std::vector<Real>& lengths, const Threads& threads)
      : fits_(std::move(fits)),
        X_(fits_[0]->X),
        lengths_(lengths),
        threads_(threads),
        rows_(X_.n * kRow, 0),
        w_(X_.d * kWidth, 0),
        pull_(w_.size()) {
    for (size_t lane = 0; lane < kWidth; ++lane) {
      const DualFit<Real>& fit = *fits_[std::min(lane, fits_.size() - 1)];
      double mean_length = 0;
      for (size_t row = 0; row < X_.n; ++row) {
        if (!(fit.weight[row] > 0)) continue;
        costs(row)[lane] = fit.y[row] * fit.weight[row] / fit.l2;
        mean_length += fit.weight[row] * lengths[row];
      }
      intercept_gain_[lane] = mean_length > 0 ? kInterceptShare * mean_length : 1;
      trigger_[lane] = fit.tolerance;
    }
    for (uint32_t row = 0; row < X_.n; ++row) {
      if (std::any_of(costs(row), costs(row) + kWidth, [](Real cost) { return cost != 0; }))
        live_.push_back(row);
    }
  }

  void run() {
    std::vector<uint32_t> active = live_;
    for (int32_t passes = 1, last_whole = 0;; ++passes) {
      Sums sums = pass(active);
      JAXCLASS_EACH_LANE intercept_[lane] += intercept_gain_[lane] * imbalance_[lane];
      bool is_due = true;
      for (size_t lane = 0; lane < fits_.size(); ++lane) {
        double allowed = trigger_[lane] * sums.scale[lane];
        bool is_waiting = !fits_[lane]->converged[0] && sums.gap[lane] > allowed;
        is_due &= !is_waiting;
        importance_[lane] = is_waiting ? 1 / sums.gap[lane] : 0;
      }
      bool is_spent = passes >= fits_[0]->max_iterations;
      if ((is_due || is_spent) && (certify(passes) || is_spent)) return;
      if (!is_due) revisit_the_worst(active);
      if (is_due || passes >= last_whole + kLongestShrinking) {
        active = live_;
        last_whole = passes;
      }
    }
  }

 private:
  using Pack = PackOf<Real, kWidth>;
  // The bits of a positive number, whose maximum vectorizes.
  using Ordered = std::make_signed_t<KeyOf<Real>>;
  static constexpr size_t kRow = 2 * kWidth;
  static constexpr double kInterceptShare = 0.03;  // Of a row's squared length.
  static constexpr Real kClear = 1.1;  // A row that leads by so much in every lane is left out for a while.
  static constexpr int32_t kLongestShrinking = 10;  // Passes.
  static constexpr double kHeavy = 6;               // Times the mean row's share of the gap.
  static constexpr size_t kMostRevisits = 30;
  static constexpr size_t kBetweenChecks = 1 << 14;  // Rows.

  // Over the rows, in units of the costs. `scale` is about the objective.
  struct Sums {
    double gap[kWidth] = {};
    double scale[kWidth] = {};
  };

  Real* costs(size_t row) { return &rows_[row * kRow]; }  // y weight / l2.
  Real* multipliers(size_t row) { return &rows_[row * kRow + kWidth]; }

  void shuffle(std::vector<uint32_t>& rows) {
    for (size_t index = 1; index < rows.size(); ++index)
      std::swap(rows[index], rows[uint64_t(derived_seed(0, draws_++)) * (index + 1) >> 32]);
  }

  // w is that of the unscaled X.
  JAXCLASS_INLINE void margins(size_t row, Real* h) const {
    Pack sum = Pack::at(intercept_);
    for (size_t feature = 0; feature < dense_; ++feature)
      sum += Pack::at(&w_[feature * kWidth]) * X_.numbers[row * dense_ + feature];
    for (size_t own = row; own < X_.sparse_rows(); own += X_.n) {
      Pack even;
      Pack odd;
      auto [entry, end] = X_.entries(own);
      for (; entry + 1 < end; entry += 2) {
        even += Pack::at(&w_[size_t(X_.column[entry]) * kWidth]) * X_.values[entry];
        odd += Pack::at(&w_[size_t(X_.column[entry + 1]) * kWidth]) * X_.values[entry + 1];
      }
      if (entry < end) even += Pack::at(&w_[size_t(X_.column[entry]) * kWidth]) * X_.values[entry];
      sum += (even + odd) * X_.row_scale[own];
    }
    Pack::at(h) = sum;
  }

  struct alignas(64) Standing {
    Real size[kWidth];  // Of the cost.
    Real lead[kWidth];  // Clear of the margin, in a lane that lacks the row.
    Real multiplier[kWidth];
  };

  JAXCLASS_INLINE Standing standing(size_t row) {
    Standing now;
    margins(row, now.lead);
    Pack::at(now.size) = Pack::at(costs(row));
    Pack::at(now.multiplier) = Pack::at(multipliers(row));
    JAXCLASS_EACH_LANE {
      Real lead = now.lead[lane] * std::copysign(Real(1), now.size[lane]);
      now.size[lane] = std::abs(now.size[lane]);
      now.lead[lane] = now.size[lane] > 0 ? lead : 2 * kClear;
    }
    return now;
  }

  JAXCLASS_INLINE void add_row(size_t row, const Real* factors, Real* sums) const {
    const Real* values = X_.values.data;
    const Real* scale = X_.scale.data;
    const int32_t* column = X_.column.data;
    for (size_t feature = 0; feature < dense_; ++feature) {
      Real value = X_.numbers[row * dense_ + feature];
      Pack::at(sums + feature * kWidth) += Pack::at(factors) * (value * scale[feature] * scale[feature]);
    }
    for (size_t own = row; own < X_.sparse_rows(); own += X_.n) {
      Pack scaled = Pack::at(factors) * X_.row_scale[own];
      for (auto [entry, end] = X_.entries(own); entry < end; ++entry) {
        size_t feature = column[entry];
        Pack::at(sums + feature * kWidth) += scaled * (values[entry] * scale[feature] * scale[feature]);
      }
    }
  }

  JAXCLASS_INLINE void prefetch(size_t row) {
    __builtin_prefetch(costs(row));
    __builtin_prefetch(multipliers(row));
    size_t first = X_.entries(row).first;
    for (size_t ahead = 0; ahead < 64; ahead += 16) {
      __builtin_prefetch(X_.values.data + std::min(first + ahead, X_.stored()));
      __builtin_prefetch(X_.column.data + std::min(first + ahead, X_.stored()));
    }
  }

  // Improve each row's multipliers in turn, and drop from `active` those that are clear of the margin.
  JAXCLASS_VECTORIZED Sums pass(std::vector<uint32_t>& active) {
    Sums sums;
    size_t kept = 0;
    shuffle(active);
    for (size_t index = 0; index < active.size(); ++index) {
      if (index % kBetweenChecks == 0) threads_.check_for_interrupt();
      prefetch(active[std::min(index + 2, active.size() - 1)]);
      uint32_t row = active[index];
      Standing now = standing(row);
      alignas(64) Real gain[kWidth], improved[kWidth], change[kWidth], gap[kWidth], scale[kWidth];
      Pack::at(gain) = Pack::at(now.size) * (Pack::at(intercept_gain_) + lengths_[row]);
      JAXCLASS_EACH_LANE improved[lane] = Loss::improved(now.multiplier[lane], now.lead[lane], gain[lane]);
      JAXCLASS_EACH_LANE improved[lane] = now.size[lane] > 0 ? improved[lane] : 0;
      Pack::at(change) = Pack::at(costs(row)) * (Pack::at(improved) - Pack::at(now.multiplier));
      JAXCLASS_EACH_LANE {
        Real dual = Loss::dual(now.multiplier[lane]);
        Real product = now.multiplier[lane] * now.lead[lane];
        gap[lane] = now.size[lane] * (Loss::value(now.lead[lane]) - dual + product);
        scale[lane] = now.size[lane] * (dual - product / 2);
      }
      Ordered worst = 0;
      Ordered moves = 0;
      Ordered stays = 0;
      JAXCLASS_EACH_LANE {
        sums.gap[lane] += gap[lane];
        sums.scale[lane] += scale[lane];
        imbalance_[lane] += change[lane];
        worst = std::max(worst, bits_as<Ordered>(gap[lane] * importance_[lane]));
        moves |= bits_as<Ordered>(std::abs(change[lane]));
        stays |= bits_as<Ordered>(now.multiplier[lane] + larger(kClear - now.lead[lane], Real(0)));
      }
      worst_gaps_[row] = bits_as<Real>(worst);
      if (stays || moves) active[kept++] = row;
      if (!moves) continue;
      Pack::at(multipliers(row)) = Pack::at(improved);
      add_row(row, change, w_.data());
      Pack::at(intercept_) += Pack::at(intercept_gain_) * Pack::at(change);
    }
    active.resize(kept);
    return sums;
  }

  // A few rows, such as near duplicates of opposite classes, hold most of the gap. They get extra passes.
  void revisit_the_worst(const std::vector<uint32_t>& active) {
    double total = 0;
    for (uint32_t row : active) total += worst_gaps_[row];
    std::vector<uint32_t> worst;
    for (uint32_t row : active) {
      if (worst_gaps_[row] > kHeavy * total / active.size()) worst.push_back(row);
    }
    size_t passes = std::min<size_t>(active.size() / 2 / (worst.size() + 1), kMostRevisits);
    while (passes-- > 0) pass(worst);
  }

  struct Bounds {
    double loss[2][kWidth] = {};  // As it is, and with the hyperplane stretched.
    double dual[kWidth] = {};
    double square[kWidth] = {};       // |w|^2.
    double dual_square[kWidth] = {};  // That of the w that the multipliers make,
    double rounding[kWidth] = {};     // and how far rounding X may move it.
  };

  // From the multipliers scaled down in one class, until both classes weigh the same.
  JAXCLASS_VECTORIZED Bounds bounds(const Real* stretch) {
    double positive[kWidth] = {};
    double negative[kWidth] = {};
    for (uint32_t row : live_) {
      JAXCLASS_EACH_LANE {
        double mass = double(costs(row)[lane]) * multipliers(row)[lane];
        positive[lane] += (std::abs(mass) + mass) / 2;
        negative[lane] += (std::abs(mass) - mass) / 2;
      }
    }
    alignas(64) Real of_positive[kWidth], of_negative[kWidth];
    JAXCLASS_EACH_LANE {
      imbalance_[lane] = positive[lane] - negative[lane];
      of_positive[lane] = positive[lane] > negative[lane] ? negative[lane] / positive[lane] : 1;
      of_negative[lane] = negative[lane] > positive[lane] ? positive[lane] / negative[lane] : 1;
    }
    Bounds found;
    std::fill(pull_.begin(), pull_.end(), 0);
    for (size_t index = 0; index < live_.size(); ++index) {
      if (index % kBetweenChecks == 0) threads_.check_for_interrupt();
      uint32_t row = live_[index];
      Standing now = standing(row);
      alignas(64) Real mass[kWidth];
      Pack::at(mass) = Pack::at(costs(row));
      Real length = smaller(std::sqrt(lengths_[row]), std::numeric_limits<Real>::max());
      Ordered counts = 0;
      JAXCLASS_EACH_LANE {
        Real balanced = now.multiplier[lane] * (mass[lane] > 0 ? of_positive[lane] : of_negative[lane]);
        mass[lane] *= balanced;
        found.loss[0][lane] += now.size[lane] * Loss::value(now.lead[lane]);
        found.loss[1][lane] += now.size[lane] * Loss::value(stretch[lane] * now.lead[lane]);
        found.dual[lane] += now.size[lane] * Loss::dual(balanced);
        found.rounding[lane] += kEpsilon<Real> / 2 * std::abs(mass[lane]) * length;
        counts |= bits_as<Ordered>(std::abs(mass[lane]));
      }
      if (counts) add_row(row, mass, pull_.data());
    }
    for (size_t feature = 0; feature < X_.d; ++feature) {
      double unscale = unscale_of(feature);
      JAXCLASS_EACH_LANE {
        double w = w_[feature * kWidth + lane] * unscale;
        double pull = pull_[feature * kWidth + lane] * unscale;
        found.square[lane] += w * w;
        found.dual_square[lane] += pull * pull;
      }
    }
    return found;
  }

  double unscale_of(size_t feature) const { return X_.scale[feature] == 0 ? 0 : 1.0 / X_.scale[feature]; }

  // Write the results of the lanes that had none. Whether all are now finished.
  bool certify(int32_t passes) {
    // With a small penalty, the hinge of rows just short of the margin is most of the gap.
    alignas(64) Real stretch[kWidth];
    for (size_t lane = 0; lane < kWidth; ++lane) stretch[lane] = 1 + std::min(trigger_[lane] / 4, 0.01);
    Bounds found = bounds(stretch);
    bool are_finished = true;
    for (size_t lane = 0; lane < fits_.size(); ++lane) {
      const DualFit<Real>& fit = *fits_[lane];
      if (fit.converged[0]) continue;
      double plain = found.loss[0][lane] + found.square[lane] / 2;
      double stretched = found.loss[1][lane] + found.square[lane] / 2 * stretch[lane] * stretch[lane];
      double primal = std::min(plain, stretched);
      double most_length = std::sqrt(found.dual_square[lane]) + found.rounding[lane];
      double gap = 1 - (found.dual[lane] - most_length * most_length / 2) / primal;
      fit.converged[0] = Gap<Real>::is_closed(gap, fit.tolerance);
      if (!fit.converged[0] && std::isfinite(gap) && passes < fit.max_iterations) {
        trigger_[lane] *= std::clamp(0.7 * fit.tolerance / gap, 0.1, 0.7);
        are_finished = false;
        continue;
      }
      write(lane, stretched < plain ? stretch[lane] : 1);
      fit.objective[0] = primal * fit.l2;
      fit.gap[0] = Gap<Real>::reported(gap);
      fit.iterations[0] = passes;
    }
    return are_finished;
  }

  void write(size_t lane, Real stretch) {
    const DualFit<Real>& fit = *fits_[lane];
    for (size_t feature = 0; feature < X_.d; ++feature) {
      Real scale = X_.scale[feature];
      fit.theta[feature] = scale == 0 ? 0 : stretch * w_[feature * kWidth + lane] / scale;
    }
    fit.theta[X_.d] = stretch * intercept_[lane];
    for (uint32_t row : live_) fit.multipliers[row] = multipliers(row)[lane];
  }

  Group<DualFit<Real>> fits_;
  const Features<Real>& X_;
  const size_t dense_ = X_.numbers.shape[1];  // Columns.
  const std::vector<Real>& lengths_;
  const Threads& threads_;
  std::vector<uint32_t> live_;
  Packs<Real> rows_, w_, pull_;
  std::vector<Real> worst_gaps_ = std::vector<Real>(X_.n);  // Each row's largest share of a lane's gap.
  alignas(64) Real importance_[kWidth] = {};
  alignas(64) Real intercept_[kWidth] = {};
  alignas(64) Real intercept_gain_[kWidth];
  double imbalance_[kWidth] = {};  // The sum of cost x multiplier, which is 0 at the optimum.
  double trigger_[kWidth];         // The running gap at which a proof is worth trying.
  uint32_t draws_ = 0;
};

template <class Real>
struct DualAscent {
  using Fit = DualFit<Real>;
  static constexpr size_t kWide = 64 / sizeof(Real);  // Lanes. They fill a line of the cache.
  static constexpr size_t kNarrow = kWide / 4;

  static void run(const Call& call, Threads& threads) {
    call.zero_results();
    std::deque<Fit> fits = read_lanes<Real, Fit>(call);
    Group<Fit> sound = all_of(fits);
    sound.erase(
        std::remove_if(sound.begin(), sound.end(), [](const Fit* fit) { return !fit->can_be_solved(); }),
        sound.end());
    std::vector<Group<Fit>> groups = grouped(sound, &Fit::has_rows_of);
    threads.each(groups.size(), [&](size_t group) { share_rows(groups[group], threads); });
  }

  // Lanes with like penalties take about as long. The slowest go first.
  static void share_rows(Group<Fit>& fits, Threads& threads) {
    std::vector<Real> lengths = squared_lengths(fits[0]->X);
    sort_down_the_path(fits);
    std::reverse(fits.begin(), fits.end());
    threads.each((fits.size() + kWide - 1) / kWide, [&](size_t bundle) {
      Group<Fit> some(fits.begin() + bundle * kWide,
                      fits.begin() + std::min((bundle + 1) * kWide, fits.size()));
      (some.size() > kNarrow ? solve<kWide> : solve<kNarrow>)(some, lengths, threads);
    });
  }

  template <size_t kWidth>
  static void solve(const Group<Fit>& fits, const std::vector<Real>& lengths, const Threads& threads) {
    switch (fits[0]->loss) {
      case DualLoss::kHinge:
        return Bundle<Real, kWidth, Hinge<Real>>(fits, lengths, threads).run();
      case DualLoss::kSquaredHinge:
        return Bundle<Real, kWidth, SquaredHinge<Real>>(fits, lengths, threads).run();
      case DualLoss::kLogistic:
        return Bundle<Real, kWidth, Logistic<Real>>(fits, lengths, threads).run();
    }
  }

  // It also checks every entry, padding included, as the passes do not.
  static std::vector<Real> squared_lengths(const Features<Real>& X) {
    for (size_t entry = 0; entry < X.stored(); ++entry)
      require(size_t(X.column[entry]) < X.d, "a sparse column lies outside X");
    std::vector<Real> lengths(X.n);
    for (size_t row = 0; row < X.n; ++row) {
      X.each_entry(row, [&](size_t feature, Real value) {
        lengths[row] += (value * X.scale[feature]) * (value * X.scale[feature]);
      });
    }
    return lengths;
  }
};

}  // namespace jaxclass

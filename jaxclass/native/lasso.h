// The log-loss with L1 and L2 penalties, down a path. `solvers/proximal.py` is the definition.
//
// Proximal Newton steps work on the coefficients in use and those that the strong rule (Tibshirani et al.
// 2012) expects next. A pass over all of X then finds any others, and closes the duality gap.
#pragma once

#include "coordinates.h"
#include "log_loss.h"
#include "paths.h"

namespace jaxclass {

template <class Real>
struct LassoFit {
  Features<Real> X;
  Array<const bool> free;
  Array<const int32_t> label;
  Array<const Real> weight, factors, start;
  Real l1, l2, tolerance, proven_tolerance;
  int32_t max_iterations;
  Array<Real> theta, objective;
  Array<int32_t> iterations;
  Array<bool> converged;

  explicit LassoFit(Lane& lane) : X(lane) {
    int64_t n = X.n;
    int64_t d = X.d;
    free = lane.input<bool>({kAny});
    require(free.shape[0] > 0, "there are no outputs");
    label = lane.input<int32_t>({n});
    weight = lane.input<Real>({n});
    factors = lane.input<Real>({d});
    start = lane.input<Real>({free.shape[0], d + 1});
    for (Real* number : {&l1, &l2, &tolerance, &proven_tolerance}) *number = lane.number<Real>();
    max_iterations = lane.number<int32_t>();
    theta = lane.output<Real>({free.shape[0], d + 1});
    objective = lane.output<Real>({});
    iterations = lane.output<int32_t>({});
    converged = lane.output<bool>({});
  }

  Real penalty() const { return l1 + l2; }

  bool has_path_of(const LassoFit& other) const {
    return X == other.X && alike(weight, other.weight) && alike(label, other.label) &&
           alike(free, other.free) && alike(factors, other.factors);
  }
};

template <class Real>
class LassoPath {
 public:
  LassoPath(const LassoFit<Real>& shared, const Threads& threads)
      : shared_(shared),
        outputs_(shared.free.shape[0]),
        d_(shared.X.d),
        columns_(shared.X, shared.weight.data),
        loss_(columns_, shared.label.data, shared.weight.data, shared.free),
        working_(outputs_, columns_.n, d_, threads),
        magnitudes_(columns_.magnitudes(shared.weight.data)),
        is_working_(outputs_ * d_),
        z_(outputs_ * columns_.n),
        dual_(z_.size()),
        pull_(outputs_ * d_) {}

  // `next_l1` is that of the lane that will follow.
  void solve(const LassoFit<Real>& fit, double next_l1) {
    bool is_contested =
        std::count(fit.free.data, fit.free.data + outputs_, true) > 0 && !columns_.rows.empty();
    if (!(fit.l1 >= 0 && fit.l2 >= 0 && fit.penalty() > 0 && fit.penalty() < kInfinity && is_contested))
      return;
    bool is_a_repeat = fit_ && fit.l1 == fit_->l1 && fit.l2 == fit_->l2 && fit.tolerance == fit_->tolerance &&
                       fit.max_iterations == fit_->max_iterations;
    if (!is_a_repeat) {
      begin(fit);
      descend(next_l1);
    }
    for (const Coordinate<Real>& each : working_.all)
      fit.theta[each.output * (d_ + 1) + each.feature] = each.value / scale(each.feature);
    fit.objective[0] = objective_;
    fit.iterations[0] = iterations_;
    fit.converged[0] = converged_;
  }

 private:
  static constexpr size_t kFewestAdded = 32;   // Or as many as are in use, if so many press to enter.
  static constexpr int32_t kMostPasses = 200;  // Of one step.
  static constexpr int32_t kMostStalls = 4;

  struct Candidate {
    double steepness;  // The l1 below which it would leave 0.
    size_t index;      // In [outputs, d].
  };

  double scale(size_t feature) const { return feature == d_ ? 1 : shared_.X.scale[feature]; }
  double factor(size_t feature) const { return feature == d_ ? 0 : shared_.factors[feature]; }

  void set_penalty(Coordinate<Real>& each) const {
    each.threshold = fit_->l1 * factor(each.feature) / std::abs(scale(each.feature));
    each.ridge = fit_->l2 * factor(each.feature) / scale(each.feature) / scale(each.feature);
  }

  void add(uint32_t output, uint32_t feature, double value) {
    Coordinate<Real>& each = working_.all.emplace_back(Coordinate<Real>{columns_[feature], feature, output});
    each.value = value;
    set_penalty(each);
    if (feature < d_) is_working_[output * d_ + feature] = true;
  }

  void begin(const LassoFit<Real>& fit) {
    bool goes_on = std::exchange(fit_, &fit) && std::isfinite(objective_);
    iterations_ = 0;
    if (!goes_on) return begin_afresh();
    std::vector<Coordinate<Real>>& all = working_.all;
    auto is_idle = [&](const Coordinate<Real>& each) { return each.value == 0 && factor(each.feature) > 0; };
    for (Coordinate<Real>& each : all) {
      set_penalty(each);
      if (is_idle(each)) is_working_[each.output * d_ + each.feature] = false;
    }
    all.erase(std::remove_if(all.begin(), all.end(), is_idle), all.end());
    extrapolate();
    admit(0);
  }

  // From the caller's start, unless that is worse than none.
  void begin_afresh() {
    working_.all.clear();
    is_working_.assign(is_working_.size(), false);
    for (uint32_t output = 0; output < outputs_; ++output) {
      if (fit_->free[output]) add(output, d_, 0);
    }
    for (uint32_t output = 0; output < outputs_; ++output) {
      for (uint32_t feature = 0; feature < d_ && fit_->free[output]; ++feature) {
        bool is_in_use = fit_->start[output * (d_ + 1) + feature] != 0 || factor(feature) == 0;
        if (is_in_use && scale(feature) != 0) add(output, feature, 0);
      }
    }
    double at_zero = evaluate();
    for (Coordinate<Real>& each : working_.all)
      each.value = fit_->start[each.output * (d_ + 1) + each.feature] * scale(each.feature);
    if (!(evaluate() <= at_zero)) {
      for (Coordinate<Real>& each : working_.all) each.value = 0;
    }
    has_more_ = true;
    position_ = std::log(fit_->penalty());
    stride_ = 0;
  }

  // On the line through the last two optima, against the logarithm of the penalty.
  void extrapolate() {
    double stride = position_ - std::log(fit_->penalty());
    double ahead = converged_ && stride_ > 0 ? std::min(stride, 0.5) / std::max(stride_, stride / 2) : 0;
    for (Coordinate<Real>& each : working_.all) {
      double guess = each.value + ahead * (each.value - each.earlier);
      each.earlier = each.value;
      each.value = guess * each.value > 0 || each.threshold == 0 ? guess : 0;
    }
    position_ -= stride;
    stride_ = stride;
  }

  // Let in the steepest candidates past `least`. Whether there were any.
  bool admit(double least) {
    auto is_out = [&](const Candidate& each) { return is_working_[each.index] || !(each.steepness > least); };
    std::vector<Candidate> waiting;
    std::remove_copy_if(candidates_.begin(), candidates_.end(), std::back_inserter(waiting), is_out);
    size_t in_use = std::count_if(working_.all.begin(), working_.all.end(),
                                  [](const Coordinate<Real>& each) { return each.value != 0; });
    size_t count = std::min(waiting.size(), std::max(kFewestAdded, in_use));
    std::partial_sort(
        waiting.begin(), waiting.begin() + count, waiting.end(), [](Candidate one, Candidate other) {
          return std::pair(-one.steepness, one.index) < std::pair(-other.steepness, other.index);
        });
    for (size_t place = 0; place < count; ++place)
      add(waiting[place].index / d_, waiting[place].index % d_, 0);
    has_more_ = std::any_of(waiting.begin() + count, waiting.end(),
                            [&](Candidate each) { return each.steepness > 1.5 * fit_->l1; });
    return count > 0;
  }

  // The objective, at coefficients rounded as the caller will hold them.
  double evaluate() {
    std::fill(z_.begin(), z_.end(), 0);
    double penalty = 0;
    for (Coordinate<Real>& each : working_.all) {
      each.value = Real(each.value / scale(each.feature)) * scale(each.feature);
      if (each.value == 0) continue;
      penalty += each.penalty(each.value);
      auto [values, rows, count, rounded] = each.column;
      double* z = &z_[each.output * columns_.n];
      if (!rows) add_multiple(values, count, each.value, z);
      for (size_t entry = 0; rows && entry < count; ++entry) z[rows[entry]] += each.value * values[entry];
    }
    return loss_.risk(z_.data()) + penalty;
  }

  void descend(double next_l1) {
    double caution = 1;  // On the estimate of the gap, for how far it has fallen short.
    double least_slope = kInfinity;
    int32_t stalls = 0;
    double reached = evaluate();
    for (bool has_stepped = false;;) {
      double before = std::exchange(objective_, reached);
      loss_.expand(working_.model);
      double slope = working_.measure();
      bool gained = slope < 0.9 * least_slope || objective_ < before * (1 - 10 * kEpsilon<Real>);
      stalls = gained || !has_stepped ? stalls : stalls + 1;
      least_slope = std::min(least_slope, slope);
      bool is_spent = iterations_ >= fit_->max_iterations || stalls >= kMostStalls || !std::isfinite(slope);

      // Each of these is at most 1 at the end.
      double remoteness = remoteness_of(slope);
      double estimate = caution * estimated_gap() / fit_->proven_tolerance / objective_;
      double excess = std::max(remoteness, estimate);
      bool is_near = excess <= 1 && (has_stepped || !some_zero_is_steep());
      if (is_near || is_spent || (has_more_ && has_stepped)) {
        double gap = duality_gap(next_l1) / fit_->proven_tolerance / objective_;
        bool has_grown = !is_spent && admit(fit_->l1);
        converged_ = remoteness <= 1 && gap <= 1 && !has_grown;
        if (converged_ || is_spent) return;
        if (has_grown) {
          has_stepped = false;
          least_slope = kInfinity;
          continue;
        }
        caution *= excess <= 1 ? 2 : 1;
        excess = std::max(excess, gap);
      }
      reached = newton_step(slope * std::clamp(0.5 / excess, has_more_ ? 0.1 : 0.03, 0.3));
      has_stepped = true;
    }
  }

  // Such a coefficient is given a step, however little it gains, so that it enters the path where it should.
  bool some_zero_is_steep() const {
    return std::any_of(working_.all.begin(), working_.all.end(), [](const Coordinate<Real>& each) {
      return each.value == 0 && each.threshold > 0 && std::abs(each.slope) > each.threshold;
    });
  }

  // As `proximal._is_close`: the least subgradient times the length of w, as a share of what is allowed.
  double remoteness_of(double slope) const {
    double length = objective_;
    for (const Coordinate<Real>& each : working_.all)
      length += each.feature == d_ ? 0 : each.stiffness() * each.value * each.value;
    double share = std::max<double>(std::sqrt(fit_->tolerance) / 2, 100 * kEpsilon<Real>);
    return slope * std::sqrt(length) / (share * objective_);
  }

  // The penalty's part of the gap within the working set, with the slopes as they are or scaled to within l1.
  double estimated_gap() const {
    double steepest = 1;
    for (const Coordinate<Real>& each : working_.all)
      steepest = std::max(steepest, each.threshold > 0 ? std::abs(each.slope) / each.threshold : 0);
    double whole = 0;
    double scaled = fit_->l1 > 0 ? 0 : kInfinity;
    for (const Coordinate<Real>& each : working_.all) {
      if (factor(each.feature) == 0) continue;
      double own = each.penalty(each.value);
      whole += own + each.slope * each.value + conjugate(each.slope, each.threshold, each.ridge);
      scaled += own + each.slope / steepest * each.value;
    }
    return std::min(whole, scaled);
  }

  static double conjugate(double slope, double threshold, double ridge) {
    double excess = std::abs(slope) - threshold;
    return excess > 0 ? excess * excess / (2 * ridge) : 0;
  }

  // Over all features, of which the steep ones become the candidates. It takes each unpenalized one's slope
  // for 0, so where there are any it is only an estimate.
  double duality_gap(double next_l1) {
    double l1 = fit_->l1;
    double* dual = dual_.data();
    loss_.balance(dual);
    columns_.pull_back(dual, outputs_, pull_.data());
    double least = std::clamp(2 * next_l1 - l1, l1 / 2, l1);
    double steepest = 0;
    double conjugates = 0;
    candidates_.clear();
    for (size_t output = 0; output < outputs_; ++output) {
      // How far a slope may move when X is rounded, for each unit of its column's magnitude.
      double rounding = kEpsilon<Real> / 2 * loss_.size_of(dual + output * columns_.n);
      for (size_t feature = 0; feature < d_; ++feature) {
        double size = std::abs(shared_.X.scale[feature]);
        double own = shared_.factors[feature];
        double slope = std::abs(pull_[output * d_ + feature]) * size;
        double most = slope + rounding * magnitudes_[feature] * size;
        if (most <= least * own || own == 0) continue;
        candidates_.push_back({slope / own, output * d_ + feature});
        steepest = most / own <= steepest ? steepest : most / own;
        conjugates += conjugate(most, l1 * own, fit_->l2 * own);
        if (std::isnan(most)) return kInfinity;
      }
    }
    double unbalanced = 0;
    for (const Coordinate<Real>& each : working_.all) {
      if (factor(each.feature) > 0) continue;
      const double* own = dual + each.output * columns_.n;
      double pull = each.feature < d_ ? pull_[each.output * d_ + each.feature] : sum_of(own, columns_.n);
      unbalanced += each.value * pull;
    }
    double within = steepest > l1 ? l1 / steepest : 1;
    double bound = loss_.entropy(within) + within * unbalanced;
    if (fit_->l2 > 0 && within < 1) bound = std::max(bound, loss_.entropy(1) + unbalanced - conjugates);
    return objective_ - bound;
  }

  // It is halved until the objective does not rise, and gives that objective.
  double newton_step(double enough) {
    iterations_ += working_.minimize(enough, std::min(kMostPasses, fit_->max_iterations - iterations_));
    double ceiling = objective_ * (1 + std::max<double>(100 * kEpsilon<double>, kEpsilon<Real>));
    std::vector<Coordinate<Real>>& all = working_.all;
    std::vector<double> origins;
    for (const Coordinate<Real>& each : all) origins.push_back(each.value);
    for (double share = 1; share > 1e-12; share /= 2) {
      for (size_t index = 0; index < all.size(); ++index)
        all[index].value = (1 - share) * origins[index] + share * all[index].target;
      if (double reached = evaluate(); reached <= ceiling) return reached;
    }
    for (size_t index = 0; index < all.size(); ++index) all[index].value = origins[index];
    return evaluate();
  }

  const LassoFit<Real>& shared_;
  const LassoFit<Real>* fit_ = nullptr;
  size_t outputs_, d_;
  Columns<Real> columns_;
  LogLoss<Real> loss_;
  Coordinates<Real> working_;
  std::vector<double> magnitudes_;
  std::vector<bool> is_working_;
  std::vector<Candidate> candidates_;
  Packs<double> z_, dual_, pull_;
  bool has_more_ = false;  // Some that press hard to enter are still waiting.
  double position_ = 0;
  double stride_ = 0;
  double objective_ = 0;
  int32_t iterations_ = 0;
  bool converged_ = false;
};

template <class Real>
struct Lasso {
  using Fit = LassoFit<Real>;

  static void run(const Call& call, Threads& threads) {
    call.zero_results();
    std::deque<Fit> fits = read_lanes<Real, Fit>(call);
    std::vector<Group<Fit>> paths = grouped(all_of(fits), &Fit::has_path_of);
    std::vector<std::unique_ptr<LassoPath<Real>>> walks(paths.size());
    std::vector<size_t> solved(paths.size());
    threads.each_in_steps(paths.size(), [&](size_t number) {
      Group<Fit>& lanes = paths[number];
      size_t step = solved[number]++;
      if (step == 0) {
        sort_down_the_path(lanes);
        walks[number] = std::make_unique<LassoPath<Real>>(*lanes[0], threads);
      }
      bool is_last = step + 1 == lanes.size();
      walks[number]->solve(*lanes[step], lanes[is_last ? step : step + 1]->l1);
      if (is_last) walks[number].reset();
      return !is_last;
    });
  }
};

}  // namespace jaxclass

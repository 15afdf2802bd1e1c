// The dual of the kernel SVM, down a path of penalties. `solvers/decomposition.py` is the definition.
#pragma once

#include "pairwise.h"
#include "paths.h"

namespace jaxclass {

template <class Real>
struct KernelFit {
  Array<const Real> X, scale, shift, y, weight;
  KernelOfPairs<Real> kernel;
  Real l2;
  Real tolerance;
  int32_t max_iterations;
  size_t cache_bytes;
  Array<Real> beta, b, objective, gap;
  Array<int32_t> iterations;
  Array<bool> converged;

  explicit KernelFit(Lane& lane) {
    X = lane.input<Real>({kAny, kAny});
    scale = lane.input<Real>({X.shape[1]});
    shift = lane.input<Real>({X.shape[1]});
    int32_t pairing = lane.number<int32_t>();
    require(pairing >= 0 && pairing <= int32_t(Pairing::kProducts), "there is no such kernel");
    kernel = {Pairing(pairing), lane.number<Real>(), lane.number<Real>(), lane.number<int32_t>()};
    require(X.shape[0] < (int64_t(1) << 31) && X.shape[1] > 0, "X has too many rows, or no columns");
    require(kernel.pairing != Pairing::kGiven || X.shape[0] == X.shape[1], "a Gram matrix must be square");
    cache_bytes = size_t(std::max(lane.number<int32_t>(), 0)) << 10;
    y = lane.input<Real>({X.shape[0]});
    weight = lane.input<Real>({X.shape[0]});
    l2 = lane.number<Real>();
    tolerance = lane.number<Real>();
    max_iterations = lane.number<int32_t>();
    beta = lane.output<Real>({X.shape[0]});
    b = lane.output<Real>({});
    objective = lane.output<Real>({});
    gap = lane.output<Real>({});
    iterations = lane.output<int32_t>({});
    converged = lane.output<bool>({});
  }

  Real penalty() const { return l2; }

  bool has_pairs_of(const KernelFit& other) const {
    return X == other.X && kernel.pairing == other.kernel.pairing && alike(scale, other.scale) &&
           alike(shift, other.shift);
  }

  bool has_path_of(const KernelFit& other) const {
    return kernel.gamma == other.kernel.gamma && kernel.constant == other.kernel.constant &&
           kernel.degree == other.kernel.degree && alike(y, other.y) && alike(weight, other.weight);
  }
};

// The `count` rows of the largest urge, among those that are offered.
class MostUrgent {
 public:
  explicit MostUrgent(size_t count) : count_(count) {}

  void offer(double urge, uint32_t row) {
    if (!(urge > least_)) return;
    offered_.emplace_back(-urge, row);
    if (offered_.size() == 4 * count_) narrow();
  }

  void append_to(std::vector<uint32_t>& rows) {
    narrow();
    for (auto [_, row] : offered_) rows.push_back(row);
  }

 private:
  void narrow() {
    if (offered_.size() <= count_) return;
    std::nth_element(offered_.begin(), offered_.begin() + count_, offered_.end());
    least_ = -offered_[count_].first;
    offered_.resize(count_);
  }

  size_t count_;
  double least_ = -kInfinity;
  std::vector<std::pair<double, uint32_t>> offered_;
};

// Lanes that differ only in their penalty. Each starts where the one before it ended.
template <class Real>
class KernelPath {
 public:
  // `rows` are the numbers in X of those of `pairs`.
  KernelPath(const KernelFit<Real>& shared, Pairs<Real>& pairs, const std::vector<uint32_t>& rows,
             Threads& threads)
      : pairs_(pairs),
        rows_(rows),
        threads_(threads),
        kernel_(shared.kernel),
        working_(pairs, shared.kernel) {
    for (std::vector<double>* each : {&y_, &beta_, &low_, &high_}) each->resize(rows.size());
    for (uint32_t row = 0; row < rows.size(); ++row) {
      y_[row] = shared.y[rows[row]];
      if (shared.weight[rows[row]] > 0) live_.push_back(row);
    }
    slope_.assign(y_.begin(), y_.end());
    working_rows_ = pairs.has_room_for_all() && live_.size() > kFarAway ? kFew : kWorking;
  }

  void solve(const KernelFit<Real>& fit) {
    if (!(fit.l2 > 0)) {
      fit.objective[0] = fit.gap[0] = NAN;
      return;
    }
    bool is_warm = l2_ > 0;
    set_costs(fit);
    Standing standing = measure();
    fit.converged[0] = true;
    if (standing.top == -kInfinity || standing.bottom == kInfinity) return;  // There is only one class.

    auto is_closed = [&] { return Gap<Real>::is_closed(standing.gap, fit.tolerance); };
    // Once what is left is a tenth of the tolerance or of the noise, more steps cannot close the gap.
    auto is_noise = [&] {
      return !(standing.seen > fit.tolerance / 10) || standing.top - standing.bottom <= standing.noise / 10;
    };
    int32_t iterations = 0;
    bool moved = true;
    while ((iterations == 0 && !is_warm) ||
           (moved && !is_closed() && !is_noise() && iterations < fit.max_iterations)) {
      threads_.check_for_interrupt();
      for (size_t rows = 0; rows < kWorking && moved; rows += working_rows_) moved = improve(standing);
      standing = measure();
      ++iterations;
    }
    for (uint32_t row : live_) fit.beta[rows_[row]] = standing.stretch * beta_[row];
    fit.b[0] = -standing.stretch * standing.middle();
    fit.objective[0] = standing.objective;
    fit.gap[0] = standing.gap;
    fit.iterations[0] = iterations;
    fit.converged[0] = is_closed();
  }

 private:
  static constexpr size_t kWorking = WorkingSet<Real>::kMost;
  static constexpr size_t kFew = kWorking / 4;
  static constexpr size_t kFarAway = 1 << 12;  // Rows, past which pairs outgrow the processor's cache.
  static constexpr size_t kFetched = 64;       // Rows of pairs at a time.
  static constexpr size_t kStripe = 1 << 12;   // The fewest slopes that are worth a thread.
  static constexpr double kNoiseSpan = 3;      // Standard deviations.

  struct Standing {
    double top = -kInfinity;    // The steepest slope of a row that may rise,
    double bottom = kInfinity;  // and the least of one that may fall.
    double noise, stretch, objective, seen, gap;

    double middle() const { return (top + bottom) / 2; }
  };

  // Multipliers stay as they are, or grow with the costs if that gives the higher dual objective.
  void set_costs(const KernelFit<Real>& fit) {
    double growth = l2_ / fit.l2;
    double linear = 0;
    double square = 0;
    for (uint32_t row : live_) {
      linear += y_[row] * beta_[row];
      square += beta_[row] * (y_[row] - slope_[row]);
    }
    bool grows = growth > 1 && linear > (growth + 1) * square / 2;
    for (uint32_t row : live_) {
      double bound = y_[row] * fit.weight[rows_[row]] / fit.l2;
      if (grows) {
        bool is_at_bound = beta_[row] == low_[row] + high_[row];
        beta_[row] = is_at_bound ? bound : beta_[row] * growth;
        slope_[row] = y_[row] - growth * (y_[row] - slope_[row]);
      }
      low_[row] = std::min(bound, 0.0);
      high_[row] = std::max(bound, 0.0);
    }
    travelled_ *= grows ? growth * growth : 1;
    l2_ = fit.l2;
  }

  Standing measure() const {
    Standing now;
    double linear = 0;
    double square = 0;
    double length = 0;
    for (uint32_t row : live_) {
      now.top = std::max(now.top, slope_[row] - barred_unless(beta_[row] < high_[row]));
      now.bottom = std::min(now.bottom, slope_[row] + barred_unless(beta_[row] > low_[row]));
      linear += y_[row] * beta_[row];
      square += beta_[row] * (y_[row] - slope_[row]);
      length += beta_[row] * beta_[row];
    }
    now.noise = kEpsilon<Real> * largest_ * std::sqrt(travelled_ + length);
    double shortfall = std::clamp((now.top - now.bottom) / 2, 0.0, 0.1);
    double stretches[2] = {1, 1 + shortfall + 10 * kEpsilon<Real> + kNoiseSpan * now.noise};
    double corner = kNoiseSpan * now.noise + 1e-30;
    double primal[2] = {};
    double blur[2] = {};
    for (uint32_t row : live_) {
      double cost = high_[row] - low_[row];
      double lead = y_[row] * (y_[row] - slope_[row] + now.middle());
      for (size_t way = 0; way < 2; ++way) {
        double miss = 1 - stretches[way] * lead;
        double nearness = corner - std::abs(miss);
        primal[way] += cost * (miss + std::abs(miss)) / 2;
        blur[way] += cost * (nearness + std::abs(nearness)) / 2;
      }
    }
    for (size_t way = 0; way < 2; ++way) {
      primal[way] += stretches[way] * stretches[way] * square / 2;
      blur[way] *= now.noise / 2 / corner;
    }
    size_t way = primal[1] + blur[1] < primal[0] + blur[0];
    now.stretch = stretches[way];
    now.objective = primal[way];
    now.seen = 1 - (linear - square / 2) / now.objective;
    double seen = Gap<Real>::reported(now.seen);
    now.gap = seen < 0 ? seen : seen + (blur[way] + now.noise * std::sqrt(length)) / now.objective;
    return now;
  }

  // With no branch, which would be mispredicted.
  static double barred_unless(bool allowed) {
    return bits_as<double>((uint64_t(allowed) - 1) & bits_as<uint64_t>(kInfinity));
  }

  // How much each row gains by moving toward a bound that it has not reached.
  JAXCLASS_VECTORIZED void set_urges(const double* __restrict bound, double sign, double middle) {
    urges_.resize(rows_.size());
    Real* __restrict urges = urges_.data();
    for (size_t row = 0, count = rows_.size(); row < count; ++row) {
      double urge = sign * (slope_[row] - middle);
      urges[row] = beta_[row] != bound[row] ? urge : -kInfinity;
    }
  }

  std::vector<uint32_t> next_working_set(double middle) {
    if (live_.size() <= kWorking) return live_;
    std::vector<uint32_t> chosen = recent_;
    size_t fresh = (working_rows_ - chosen.size()) / 2;
    for (double sign : {1, -1}) {
      set_urges(sign > 0 ? high_.data() : low_.data(), sign, middle);
      for (uint32_t row : chosen) urges_[row] = -kInfinity;
      MostUrgent steepest(fresh);
      for (uint32_t row = 0; row < urges_.size(); ++row) steepest.offer(urges_[row], row);
      steepest.append_to(chosen);
    }
    std::sort(chosen.begin(), chosen.end());
    return chosen;
  }

  // One round. Whether any multiplier moved.
  bool improve(const Standing& standing) {
    working_.choose(next_working_set(standing.middle()), threads_);
    Real reduction = working_rows_ < kWorking ? 0.3 : 0.1;
    size_t steps = working_.improve(beta_.data(), slope_.data(), low_.data(), high_.data(), standing.middle(),
                                    reduction);
    std::vector<uint32_t> moved;
    std::vector<double> changes;
    MostUrgent kept(working_rows_ / 2);  // They keep the next round from zigzagging.
    for (size_t place = 0; place < working_.rows.size(); ++place) {
      uint32_t row = working_.rows[place];
      double change = working_.beta[place] - beta_[row];
      beta_[row] = working_.beta[place];
      bool is_free = low_[row] < beta_[row] && beta_[row] < high_[row];
      kept.offer(std::abs(change) * (is_free ? 1 : 1e-6), row);
      if (change == 0) continue;
      moved.push_back(row);
      changes.push_back(change);
      largest_ = std::max<double>(largest_, std::abs(working_.own(place)));
      travelled_ += change * change;
    }
    if (steps > working_rows_) working_rows_ = std::min(2 * working_rows_, kWorking);
    recent_.clear();
    kept.append_to(recent_);
    for (size_t first = 0; first < moved.size(); first += kFetched)
      update_slopes(&moved[first], &changes[first], std::min(kFetched, moved.size() - first));
    return !moved.empty();
  }

  void update_slopes(const uint32_t* moved, const double* changes, size_t count) {
    std::vector<const Real*> pairs = pairs_.fetch(moved, count, spare_, threads_);
    size_t stripes = std::clamp<size_t>(pairs_.size / kStripe, 1, 1 + threads_.idle());
    size_t width = rounded_up((pairs_.size + stripes - 1) / stripes, Pairs<Real>::kPanel);
    threads_.each(stripes, [&](size_t stripe) {
      size_t first = std::min(stripe * width, pairs_.size);
      size_t some = std::min(width, pairs_.size - first);
      kernel_.subtract(pairs.data(), changes, count, first, some, slope_.data());
    });
  }

  Pairs<Real>& pairs_;
  const std::vector<uint32_t>& rows_;
  Threads& threads_;
  KernelOfPairs<Real> kernel_;
  WorkingSet<Real> working_;
  std::vector<uint32_t> live_, recent_;
  std::vector<double> y_, beta_, low_, high_;
  Packs<double> slope_;  // y - K beta. That of a row with no weight may be anything.
  Packs<Real> spare_;
  Packs<Real> urges_;
  size_t working_rows_;  // Few are quicker to gather, but many are needed where rows move again and again.
  double l2_ = 0;
  double largest_ = 0;    // The largest entry of K that has gone into the slopes,
  double travelled_ = 0;  // and the summed squares of the changes that it multiplied.
};

template <class Real>
struct Decomposition {
  using Fit = KernelFit<Real>;
  static constexpr size_t kSmall = 1 << 26;  // Bytes. Matrices that fit in so many are made side by side.

  static void run(const Call& call, Threads& threads) {
    call.zero_results();
    std::deque<Fit> fits = read_lanes<Real, Fit>(call);
    std::vector<Group<Fit>> groups = grouped(all_of(fits), &Fit::has_pairs_of);
    if (groups.empty()) return;
    size_t n = fits[0].X.shape[0];
    size_t together = 1 + kSmall / sizeof(Real) / (n * n + 1);
    for (size_t first = 0; first < groups.size(); first += together) {
      threads.each(std::min(together, groups.size() - first),
                   [&](size_t group) { share_pairs(groups[first + group], threads); });
    }
  }

  static void share_pairs(const Group<Fit>& fits, Threads& threads) {
    const Fit& shared = *fits[0];
    std::vector<Group<Fit>> paths = grouped(fits, &Fit::has_path_of);
    std::vector<uint32_t> rows;
    for (uint32_t row = 0; row < shared.X.shape[0]; ++row) {
      auto uses_it = [&](const Group<Fit>& path) { return path[0]->weight[row] > 0; };
      if (shared.kernel.pairing == Pairing::kGiven || std::any_of(paths.begin(), paths.end(), uses_it))
        rows.push_back(row);
    }
    Pairs<Real> pairs(shared.kernel.pairing, shared.X, shared.scale.data, shared.shift.data, rows,
                      shared.cache_bytes);
    threads.each(paths.size(), [&](size_t number) {
      sort_down_the_path(paths[number]);
      KernelPath<Real> path(*paths[number][0], pairs, rows, threads);
      for (const Fit* fit : paths[number]) path.solve(*fit);
    });
  }
};

}  // namespace jaxclass

// Grow one tree, depth first, so that histograms stay in the cache. `models/trees/grow.py` is the definition.
#pragma once

#include <deque>

#include "oblique.h"
#include "partition.h"

namespace jaxclass {

struct Node {
  const int64_t* sums;
  double size;
  Rows sample;  // The rows that it is fitted to,
  Rows others;  // and those that only pass through it.
  int32_t level;
  uint32_t seed;
  bool can_split;
  Rule rule = {};
  std::array<Node*, 2> children = {};
};

struct Limits {
  int32_t depth;
  size_t tried;  // Columns at each node.
  size_t terms;  // Of a rule.
};

class Grower {
 public:
  Grower(const Table& table, const Target& target, Limits limits, Threads& threads)
      : table_(table),
        target_(target),
        limits_(limits),
        threads_(threads),
        histograms_(table, target, threads),
        worker_(*this) {}

  // For the target as it is now. The rows are put in the order of their leaves.
  // If most amounts will be the same for the next tree, it `remembers` their histogram.
  const Node& grow(Rows sample, Rows others, uint32_t seed, bool remembers = false) {
    helpers_.clear();
    worker_.nodes.clear();
    worker_.sums.clear();
    worker_.search.gains.enter(target_.total.data());
    Weight weight = weight_of(target_.total.data(), worker_.search.gains.present);
    Node* root = add_node(target_.total.data(), weight, sample, others, 0, seed, worker_);
    Summary summary;
    if (remembers && others.count == 0 && wants_histogram(*root))
      summary.histogram = updated_histogram(*root);
    grow_below(root, std::move(summary), worker_);
    return *root;
  }

 private:
  static constexpr size_t kWorthAThread = 1 << 15;  // Entries, in the levels that are yet to come.

  // One thread's working memory, and the nodes that it has made.
  struct Worker {
    Search search;
    Scratch<uint32_t> right_rows;
    std::vector<uint8_t> is_marked;
    std::vector<Histogram> unused;
    Pool<Node> nodes;
    Pool<int64_t> sums;

    explicit Worker(const Grower& grower)
        : search(grower.table_, grower.target_, grower.threads_, grower.limits_.terms > 1) {}

    // All but the nodes.
    void release() {
      search.release();
      right_rows = Scratch<uint32_t>();
      is_marked = std::vector<uint8_t>();
      unused.clear();
    }
  };

  // What the sums of a node come to.
  struct Weight {
    double size = 0;
    size_t channels = 0;
  };

  Weight weight_of(const int64_t* sums, const Scratch<uint32_t>& channels) const {
    if (target_.is_newton()) return {target_.curvature(sums[0]), 2};
    Weight weight;
    for (uint32_t channel : channels) {
      weight.size += sums[channel] * target_.unit[channel];
      weight.channels += sums[channel] != 0;
    }
    return weight;
  }

  Node* add_node(const int64_t* sums, Weight weight, Rows sample, Rows others, int32_t level, uint32_t seed,
                 Worker& worker) const {
    bool can_split = level < limits_.depth && sample.count > 1 && weight.channels > 1 &&
                     weight.size >= 2 * target_.least_size;
    return &(*worker.nodes.take(1) = Node{sums, weight.size, sample, others, level, seed, can_split});
  }

  bool wants_histogram(const Node& node) const {
    return node.can_split && histograms_.pays(node.sample.count, limits_.tried);
  }

  Worker& new_helper() {
    std::lock_guard<std::mutex> lock(mutex_);
    return helpers_.emplace_back(*this);
  }

  static Histogram unused_histogram(Worker& worker) {
    if (worker.unused.empty()) return {};
    Histogram histogram = std::move(worker.unused.back());
    worker.unused.pop_back();
    return histogram;
  }

  Histogram histogram_of(const Node& node, Worker& worker) const {
    Histogram histogram = unused_histogram(worker);
    histograms_.fill(histogram, node.sample, target_.amount.data(), node.sums);
    return histogram;
  }

  // The last root's, with the changes in the amounts added.
  Histogram updated_histogram(const Node& root) {
    if (last_histogram_.empty()) {
      last_histogram_ = histogram_of(root, worker_);
    } else {
      Scratch<uint32_t> changed(root.sample.count + 1);
      size_t count = 0;
      for (uint32_t row : root.sample) {
        last_amounts_[row] = target_.amount[row] - last_amounts_[row];
        changed[count] = row;
        count += last_amounts_[row] != 0;
      }
      histograms_.update(last_histogram_, {changed.data(), count}, last_amounts_.data(), root.sums);
    }
    last_amounts_ = target_.amount;
    Histogram histogram = unused_histogram(worker_);
    histogram.resize(last_histogram_.size());
    std::copy(last_histogram_.begin(), last_histogram_.end(), histogram.begin());
    return histogram;
  }

  static void give_back(Histogram& histogram, Worker& worker) {
    if (!histogram.empty()) worker.unused.push_back(std::exchange(histogram, {}));
  }

  // It recurses into the smaller child alone, so the stack grows with the logarithm of the rows.
  void grow_below(Node* node, Summary summary, Worker& worker) {
    while (node->can_split) {
      threads_.check_for_interrupt();
      if (summary.is_empty() && wants_histogram(*node)) summary.histogram = histogram_of(*node, worker);
      if (!find_rule(*node, summary, worker.search)) break;
      split(*node, worker);
      bool right_is_smaller = node->children[1]->sample.count < node->children[0]->sample.count;
      Node* smaller = node->children[right_is_smaller];
      node = node->children[!right_is_smaller];

      Summary of_smaller;
      if (!summary.histogram.empty() && wants_histogram(*node)) {
        of_smaller.histogram = histogram_of(*smaller, worker);
        subtract(summary.histogram.data(), of_smaller.histogram.data(), summary.histogram.size());
      } else {
        give_back(summary.histogram, worker);
      }
      if (node->can_split || smaller->can_split)
        of_smaller.entries = take_entries(summary.entries, smaller->sample, worker);

      if (is_worth_a_thread(*smaller) && threads_.idle()) {
        threads_.each(2, [&](size_t task) {
          if (task == 0) return grow_below(node, std::move(summary), worker);
          Worker& helper = new_helper();
          grow_below(smaller, std::move(of_smaller), helper);
          helper.release();
        });
        return;
      }
      grow_below(smaller, std::move(of_smaller), worker);
    }
    give_back(summary.histogram, worker);
  }

  bool is_worth_a_thread(const Node& node) const {
    const Table::Header& header = *table_.header;
    double entries =
        double(header.entries) * node.sample.count / header.rows * limits_.tried / header.columns;
    return entries * std::min(limits_.depth - node.level, 8) >= kWorthAThread;
  }

  bool find_rule(Node& node, Summary& summary, Search& search) const {
    search.run(node.sample, node.sums, summary, limits_.tried, node.seed);
    if (search.cuts.empty()) return false;
    node.rule = rule_for(*first_best(search.cuts, search.gains), table_);
    if (limits_.terms > 1) {
      Rule oblique = Oblique(table_, target_, search, node.sample).rule(node.rule, limits_.terms);
      if (search.gains.beats(oblique.cut.gain, node.rule.cut.gain)) node.rule = std::move(oblique);
    }
    return true;
  }

  void split(Node& node, Worker& worker) {
    size_t channels = target_.channels;
    Cut& cut = node.rule.cut;
    std::array<Rows, 2> sample = partition(node.sample, node.rule, table_, worker.right_rows);
    std::array<int64_t*, 2> sums = {worker.sums.take(channels), worker.sums.take(channels)};
    bool counted = channels > 1 && sample[1].count < sample[0].count;
    std::fill_n(sums[counted], channels, channels > 1 ? 0 : cut.first_left_sum);
    if (channels > 1) {
      for (uint32_t row : sample[counted]) sums[counted][target_.label[row]] += target_.amount[row];
    }
    for (size_t channel = 0; channel < channels; ++channel)
      sums[!counted][channel] = node.sums[channel] - sums[counted][channel];
    const Scratch<uint32_t>& present = worker.search.gains.present;
    std::array<Weight, 2> weights = {weight_of(sums[0], present), weight_of(sums[1], present)};
    if (!cut.saw_missing) cut.missing_right = weights[1].size > weights[0].size * (1 + kWeightRounding);

    std::array<Rows, 2> others = partition(node.others, node.rule, table_, worker.right_rows);
    for (uint32_t side : {0, 1}) {
      node.children[side] = add_node(sums[side], weights[side], sample[side], others[side], node.level + 1,
                                     derived_seed(node.seed, side), worker);
    }
  }

  // Those of these rows leave the others.
  Entries take_entries(Entries& entries, Rows rows, Worker& worker) const {
    if (entries.empty()) return {};
    worker.is_marked.resize(table_.header->rows);
    uint8_t* is_marked = worker.is_marked.data();
    size_t count = 0;
    for (uint32_t row : rows) {
      is_marked[row] = true;
      count += table_.list_begin[row + 1] - table_.list_begin[row];
    }
    Entries taken(count + 1);
    take_out(entries.data(), entries.size(), taken.data(),
             [=](Keyed<uint32_t> entry) { return is_marked[entry.row]; });
    for (uint32_t row : rows) is_marked[row] = false;
    taken.resize(count);
    entries.resize(entries.size() - count);
    return taken;
  }

  const Table& table_;
  const Target& target_;
  Limits limits_;
  Threads& threads_;
  Histograms histograms_;
  Histogram last_histogram_;
  Scratch<int64_t> last_amounts_;
  Worker worker_;
  std::deque<Worker> helpers_;
  std::mutex mutex_;
};

}  // namespace jaxclass

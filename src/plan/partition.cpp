// Nodes are taken in order. A formula waits until something needs its value, and is then worked out
// inside each chain that does, unless storing it once moves fewer bytes. What has to be stored
// joins an earlier stage if it can, and otherwise starts its own. It may join the stage of a
// reduction that it reads, if the engine can keep each row on chip between the two.
#include "plan/partition.hpp"

#include <algorithm>
#include <ranges>

#include "engines/chain_axes.hpp"
#include "ops/operations.hpp"

namespace sailfin::impl {
namespace {

constexpr std::size_t never = SIZE_MAX;
/// How far back a stage is looked for that reads the same tensor.
constexpr std::size_t most_stages_searched = 32;

double bytes_of(const Tensor& tensor) {
  const Reach reach = tensor.reach();
  return static_cast<double>(std::min(tensor.elements(), reach.end - reach.begin) *
                             size_of(tensor.type));
}

bool reduces(const Node& node) {
  return node.kind == Node::Kind::reduction || node.kind == Node::Kind::moments;
}

/// Whether its kernels can work out that input as they read it.
bool can_compute(const Node& anchor, std::size_t input) {
  return input == anchor.inputs.front() && traits(*anchor.operation).takes_prologue;
}

bool has_channels_inside(const Chain& chain) {
  return chain.operands[ChainAxes{chain}.leader].strides[1] == 1;
}

/// Anchors' kernels know no groups. Of moments, they take those of each channel over an image's
/// pixels or over all, which can then be merged in groups.
bool suits_anchors(const Chain& chain) {
  for (std::size_t i = 0; i < chain.operands.size(); ++i) {
    const Tensor& operand = chain.operands[i];
    if (chain.grouping(operand.extents) && (!chain.moments || chain.is_visited(i))) return false;
  }
  if (!chain.moments) return true;
  const Tensor& mean = *chain.reduced();
  if (mean.rank() < 2 || mean.elements() != mean.extents[0] * mean.extents[1]) return false;
  if (chain.grouping(mean.extents).value_or(Chain::Grouping{1, 1}).axis != 1) return false;
  if (!chain.grouping() && mean.extents[1] != chain.extents[1]) return false;
  // Partials have channels innermost, and are merged in the order of the chain's axes.
  return (!chain.grouping() && mean.extents[0] == 1) || has_channels_inside(chain);
}

class Partitioner {
 public:
  Partitioner(const Lowered& lowered, bool fuse, const TakesChain& takes_chain)
      : lowered_{lowered}, fuse_{fuse}, takes_chain_{takes_chain}, states_(lowered.values.size()) {
    const Node* last_anchor = nullptr;
    for (const Node& node : lowered.nodes) {
      if (node.kind == Node::Kind::formula) states_[node.outputs.front()].formula = &node;
      for (const std::size_t input : node.inputs) {
        if (const Node* formula = states_[input].formula; ++states_[input].readers == 1)
          states_[input].outlasts_anchor =
              last_anchor != nullptr && formula != nullptr && formula < last_anchor;
        const bool can_be_inlined = node.kind != Node::Kind::anchor || can_compute(node, input);
        if (!can_be_inlined || storage_of(input) != input)
          states_[storage_of(input)].needs_memory = true;
        if (node.kind == Node::Kind::anchor) states_[input].feeds_anchor = true;
      }
      if (node.kind == Node::Kind::anchor) last_anchor = &node;
    }
  }

  std::vector<Stage> run() {
    for (const Node& node : lowered_.nodes) {
      if (node.kind == Node::Kind::anchor) {
        start(node);
        continue;
      }
      make_room_for(node);
      if (node.kind != Node::Kind::formula || should_store(node)) {
        store(node);
      } else if (states_[node.outputs.front()].outlasts_anchor) {
        store_quantized(node);
        if (is_waiting(node.outputs.front())) accumulate(node);
      }
    }
    return finish();
  }

 private:
  struct State {
    const Node* formula = nullptr;
    const Node* reduction = nullptr;  ///< Or moments; once it is stored.
    int readers = 0;
    bool needs_memory = false;
    bool feeds_anchor = false;
    bool outlasts_anchor = false;   ///< One runs between its formula and its first reader.
    std::size_t home = never;       ///< The group that stores it.
    std::size_t stored_at = never;  ///< The clock, when that was decided.
    std::size_t ready = 0;          ///< For a storage: the first group that may read it.
  };

  /// A stage that may still grow.
  struct Group {
    const Node* anchor = nullptr;
    std::vector<const Node*> roots{};
    std::size_t changed_at = never;
    std::vector<std::size_t> reads{};
    std::optional<BuiltChain> before{};
    const Node* rows = nullptr;  ///< If set, this reduction and those like it are totals.
  };

  [[nodiscard]] std::size_t storage_of(std::size_t value) const {
    return lowered_.values[value].storage;
  }
  [[nodiscard]] const Tensor& tensor_of(std::size_t value) const {
    return lowered_.values[value].tensor;
  }
  [[nodiscard]] bool is_waiting(std::size_t value) const {
    return states_[value].formula != nullptr && states_[value].home == never;
  }

  [[nodiscard]] const Dims& extents_of(const Node& node) const {
    return tensor_of(reduces(node) ? node.inputs.front() : node.outputs.front()).extents;
  }

  /// As things stood when the group last changed.
  [[nodiscard]] BuiltChain build(const Group& group, std::size_t number,
                                 bool stores_result = true) const {
    const Node& first = group.rows != nullptr ? *group.rows : *group.roots.front();
    ChainBuilder builder{lowered_, extents_of(first), first.compute, [&](std::size_t value) {
                           const State& state = states_[value];
                           if (state.home == number && state.reduction != nullptr)
                             return state.reduction;
                           return state.home < number && state.stored_at < group.changed_at
                                      ? nullptr
                                      : state.formula;
                         }};
    if (group.anchor != nullptr) builder.take_result(group.anchor->outputs.front(), stores_result);
    if (group.rows != nullptr) builder.take_rows(tensor_of(group.rows->outputs.front()));
    for (const Node* root : group.roots) builder.add(*root);
    return std::move(builder).finish();
  }

  [[nodiscard]] BuiltChain alone(const Node& node) const {
    return build({.roots = {&node}}, groups_.size());
  }

  static std::vector<std::size_t> reads_of(const BuiltChain& built) {
    std::vector<std::size_t> reads;
    for (std::size_t i = 0; i < built.values.size(); ++i) {
      if (built.chain.is_read(i)) reads.push_back(built.values[i]);
    }
    if (const auto& moments = built.chain.moments; moments && moments->has_running) {
      for (const std::size_t i : {Chain::Moments::running_mean, Chain::Moments::running_variance})
        reads.push_back(built.values[moments->first_operand + i]);
    }
    return reads;
  }

  static std::vector<std::size_t> reads_of(const Stage& stage) {
    std::vector<std::size_t> reads;
    if (stage.anchor != nullptr)
      reads.assign(stage.anchor->inputs.begin() + (stage.before ? 1 : 0),
                   stage.anchor->inputs.end());
    for (const auto* built : {&stage.before, &stage.chain}) {
      if (*built) std::ranges::copy(reads_of(**built), std::back_inserter(reads));
    }
    return reads;
  }

  /// Stores inputs until the node's chain has one compute type, and fits.
  void make_room_for(const Node& node) {
    for (const std::size_t input : node.inputs) {
      if (!is_waiting(input)) continue;
      const Node& formula = *states_[input].formula;
      if (formula.compute != node.compute || !alone(node).is_valid()) store(formula);
    }
  }

  [[nodiscard]] bool should_store(const Node& formula) const {
    const std::size_t value = formula.outputs.front();
    const State& state = states_[value];
    if (state.needs_memory || storage_of(value) != value || !lowered_.values[value].is_virtual)
      return true;
    if (!fuse_) return value < lowered_.edges;
    if (state.readers < 2) return false;
    if (state.feeds_anchor) return true;
    // Storing it costs one write, and a read in place of the inputs.
    double input_bytes = 0;
    for (const std::size_t read : reads_of(alone(formula)))
      input_bytes += bytes_of(tensor_of(read));
    return input_bytes > 2.5 * bytes_of(tensor_of(value)) && !is_per_channel(formula);
  }

  /// A value waits in the fewest bytes as the integers that it is dequantized from.
  void store_quantized(const Node& formula) {
    for (std::size_t value = formula.outputs.front(); is_waiting(value);
         value = states_[value].formula->inputs.front()) {
      if (!is_floating(tensor_of(value).type)) return store(*states_[value].formula);
      if (states_[value].formula->inputs.size() != 1) return;
    }
  }

  /// A sum of many branches would keep them all. In an anchor's kernel, adding each costs no more.
  void accumulate(const Node& formula) {
    const std::vector<std::size_t> reads = reads_of(alone(formula));
    const std::size_t earliest = first_group_for(reads);
    const Node* const anchor = earliest > 0 ? groups_[earliest - 1].anchor : nullptr;
    const auto is_freed = [&](std::size_t value) {
      return tensor_of(value).extents == extents_of(formula) && states_[value].readers == 1 &&
             lowered_.values[storage_of(value)].is_virtual;
    };
    if (anchor != nullptr && is_freed(anchor->outputs.front()) &&
        std::ranges::count_if(reads, is_freed) > 1)
      try_to_join(formula, reads, earliest - 1);
  }

  /// A composite's own small values, which each thread works out once.
  [[nodiscard]] bool is_per_channel(const Node& formula) const {
    return formula.outputs.front() >= lowered_.edges &&
           extents_of(formula) != formula.operation->tensor(0).extents;
  }

  /// It works on such values, so its cost is a launch.
  [[nodiscard]] bool is_small(const Node& node) const {
    return node.kind != Node::Kind::anchor && storage_of(node.inputs.front()) >= lowered_.edges &&
           extents_of(node) != node.operation->tensor(0).extents;
  }

  [[nodiscard]] std::size_t first_group_for(const std::vector<std::size_t>& reads) const {
    std::size_t earliest = 0;
    for (const std::size_t read : reads)
      earliest = std::max(earliest, states_[storage_of(read)].ready);
    return earliest;
  }

  void start(const Node& anchor) {
    Group group{.anchor = &anchor};
    if (const std::size_t input = anchor.inputs.front(); is_waiting(input))
      group.before = chain_before(anchor, *states_[input].formula);
    groups_.push_back(std::move(group));
    mark_stored(anchor, groups_.size() - 1);
  }

  /// Stores the formula instead, if the anchor cannot run it or an earlier one can.
  std::optional<BuiltChain> chain_before(const Node& anchor, const Node& formula) {
    BuiltChain built = alone(formula);
    const std::vector<std::size_t> reads = reads_of(built);
    const std::size_t earliest = first_group_for(reads);
    if (earliest > 0 && groups_[earliest - 1].anchor != nullptr &&
        try_to_join(formula, reads, earliest - 1))
      return std::nullopt;
    if (formula.compute == anchor.compute && is_taken({.anchor = &anchor, .before = built}))
      return built;
    store(formula);
    return std::nullopt;
  }

  [[nodiscard]] bool is_taken(const Stage& stage) const {
    const auto suits = [](const auto& built) { return !built || suits_anchors(built->chain); };
    return !stage.anchor->operation->writes_nothing() && suits(stage.chain) &&
           suits(stage.before) && takes_chain_(stage);
  }

  void store(const Node& root) {
    const std::vector<std::size_t> reads = reads_of(alone(root));
    // The group that its last input comes from is tried first, and then the latest ones.
    std::size_t earliest = first_group_for(reads);
    if (earliest > 0 && try_to_join(root, reads, earliest - 1)) return;
    earliest = std::max(earliest, groups_.size() - std::min(groups_.size(), most_stages_searched));
    for (std::size_t number = groups_.size(); number-- > earliest;) {
      if (try_to_join(root, reads, number)) return;
    }
    groups_.push_back({.roots = {&root}, .changed_at = ++clock_, .reads = reads});
    mark_stored(root, groups_.size() - 1);
  }

  /// The reduction of the group whose rows the root needs: one that it reads, or sums across.
  [[nodiscard]] const Node* rows_for(const Node& root, const std::vector<std::size_t>& reads,
                                     std::size_t number) const {
    const Group& group = groups_[number];
    if (group.rows != nullptr || group.anchor != nullptr) return group.rows;
    for (const std::size_t read : reads) {
      if (states_[read].home == number && states_[read].reduction != nullptr)
        return states_[read].reduction;
    }
    const Node* const other = first_reduction(group);
    const bool sums_across = other != nullptr && reduces(root) &&
                             other->operation == root.operation && !have_same_results(root, *other);
    return sums_across ? other : nullptr;
  }

  [[nodiscard]] bool have_same_results(const Node& a, const Node& b) const {
    const auto extents = [&](const Node& node) {
      return broadcast(tensor_of(node.outputs.front()), max_rank).extents;
    };
    return extents(a) == extents(b);
  }

  bool try_to_join(const Node& root, const std::vector<std::size_t>& reads, std::size_t number) {
    const Group& group = groups_[number];
    const Node& first = group.roots.empty() ? *group.anchor : *group.roots.front();
    if (first.compute != root.compute || (!fuse_ && first.operation != root.operation))
      return false;
    const Node* const rows = rows_for(root, reads, number);
    const auto is_made_here = [&](std::size_t value) { return states_[value].home == number; };
    const auto saves_a_read = [&](std::size_t value) {
      return tensor_of(value).extents == extents_of(root) &&
             (is_made_here(value) || std::ranges::count(group.reads, value) > 0);
    };
    const bool saves_a_launch = is_small(root) && first.operation == root.operation;
    const bool is_alike = extents_of(first) == extents_of(root) &&
                          (saves_a_launch || std::ranges::any_of(reads, saves_a_read));
    const bool is_per_row = rows != nullptr && !reduces(root) && have_same_results(root, *rows) &&
                            extents_of(root).size() <= extents_of(first).size() &&
                            std::ranges::any_of(reads, is_made_here);
    if (!is_alike && !is_per_row) return false;

    Group grown{group.anchor, group.roots, ++clock_, {}, group.before, rows};
    grown.roots.push_back(&root);
    const BuiltChain built = build(grown, number);
    grown.reads = reads_of(built);
    const auto is_late = [&](std::size_t value) {
      return states_[storage_of(value)].ready > number;
    };
    if (!built.is_valid() || std::ranges::any_of(grown.reads, is_late)) return false;
    if (group.anchor != nullptr && !is_taken({group.anchor, built, group.before})) return false;
    if (built.chain.rows && !takes_chain_({.chain = built})) return false;
    groups_[number] = std::move(grown);
    mark_stored(root, number);
    return true;
  }

  void mark_stored(const Node& node, std::size_t number) {
    for (const std::size_t output : node.outputs) {
      if (reduces(node)) states_[output].reduction = &node;
      states_[output].home = number;
      states_[output].stored_at = ++clock_;
      std::size_t& ready = states_[storage_of(output)].ready;
      ready = std::max(ready, number + 1);
    }
  }

  static const Node* first_reduction(const Group& group) {
    const auto found = std::ranges::find_if(group.roots, [](const Node* n) { return reduces(*n); });
    return found == group.roots.end() ? nullptr : *found;
  }

  /// Reductions of short rows then need no second step to finish them. A mean is divided in that
  /// step before it is rounded.
  [[nodiscard]] std::optional<BuiltChain> as_totals(Group group, std::size_t number) const {
    if (group.anchor != nullptr || group.rows != nullptr) return std::nullopt;
    group.rows = first_reduction(group);
    if (group.rows == nullptr || group.rows->reducer == Reducer::mean) return std::nullopt;
    BuiltChain built = build(group, number);
    if (!built.chain.rows || !built.is_valid() || !takes_chain_({.chain = built}))
      return std::nullopt;
    return built;
  }

  /// Leaves out what turned out to be used only in the stage that makes it, and what is empty.
  std::vector<Stage> finish() {
    std::vector<bool> is_read(states_.size());
    const auto is_needed = [&](std::size_t value) {
      return is_read[storage_of(value)] || !lowered_.values[storage_of(value)].is_virtual;
    };
    std::vector<Stage> stages;
    for (std::size_t number = groups_.size(); number-- > 0;) {
      Group& group = groups_[number];
      std::erase_if(group.roots, [&](const Node* root) {
        return std::ranges::none_of(root->outputs, is_needed) ||
               tensor_of(root->outputs.front()).elements() == 0;
      });
      Stage stage{.anchor = group.anchor, .before = group.before};
      if (!group.roots.empty()) {
        // A kernel that reduces its result may do so only while storing it.
        stage.chain = build(group, number,
                            group.anchor != nullptr && (is_needed(group.anchor->outputs.front()) ||
                                                        first_reduction(group) != nullptr));
        if (std::optional<BuiltChain> whole = as_totals(group, number))
          stage.chain = std::move(whole);
      }
      for (const std::size_t read : reads_of(stage)) is_read[storage_of(read)] = true;
      if (stage.anchor != nullptr || stage.chain) stages.push_back(std::move(stage));
    }
    std::ranges::reverse(stages);
    return stages;
  }

  const Lowered& lowered_;
  bool fuse_;
  const TakesChain& takes_chain_;
  std::vector<State> states_;
  std::vector<Group> groups_;
  std::size_t clock_ = 0;
};

}  // namespace

std::vector<Stage> partition(const Lowered& lowered, bool fuse, const TakesChain& takes_chain) {
  return Partitioner{lowered, fuse, takes_chain}.run();
}

}  // namespace sailfin::impl

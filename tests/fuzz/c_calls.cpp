// Every pointer is null or as good as its count says. All else is arbitrary.
#include <map>
#include <numeric>

#include "api/descriptor.hpp"
#include "fuzz/exercise.hpp"
#include "fuzz/graphs.hpp"
#include "fuzz/targets.hpp"
#include "ops/operations.hpp"

namespace sailfin::fuzz {
namespace {

using Attributes = std::vector<sailfin_attribute>;

/// For each kind, its attributes and some of their neighbours.
const std::vector<std::pair<sailfin_kind, Attributes>>& kinds() {
  static const auto all = [] {
    std::vector<std::pair<sailfin_kind, Attributes>> kinds;
    for (const auto& [kind, first] :
         std::map<sailfin_kind, sailfin_attribute>{{SAILFIN_HANDLE, SAILFIN_HANDLE_DEVICE_KIND},
                                                   {SAILFIN_TENSOR, SAILFIN_TENSOR_UID},
                                                   {SAILFIN_GRAPH, SAILFIN_GRAPH_OPERATIONS},
                                                   {SAILFIN_PLAN, SAILFIN_PLAN_HANDLE},
                                                   {SAILFIN_KERNEL, SAILFIN_KERNEL_ENGINE},
                                                   {SAILFIN_FOLDING, SAILFIN_FOLDING_GRAPH}}) {
      Attributes& ids = kinds.emplace_back(kind, Attributes(14)).second;
      std::iota(ids.begin(), ids.end(), first);
    }
    for (const impl::OperationTraits& operation : impl::all_operations()) {
      const impl::OperationSpec* spec = operation.spec;
      Attributes& ids = kinds.emplace_back(spec->kind, Attributes{}).second;
      for (const impl::PortSpec& port : spec->ports) ids.push_back(port.id);
      for (const impl::AttributeSpec& attribute : spec->attributes) ids.push_back(attribute.id);
    }
    return kinds;
  }();
  return all;
}

bool succeeds(sailfin_status status) {
  require(status != SAILFIN_INTERNAL_ERROR,
          std::string{"no internal error, such as "} + sailfin_last_error());
  require(status == SAILFIN_SUCCESS || *sailfin_last_error() != '\0', "a failure has a message");
  return status == SAILFIN_SUCCESS;
}

class Caller {
 public:
  explicit Caller(Bytes bytes) : choose_{bytes} {}
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller() {
    for (const Held& each : held_) sailfin_destroy(each.descriptor);
  }

  void make_calls() {
    constexpr std::array calls{
        &Caller::add_graph,      &Caller::create,        &Caller::set,  &Caller::set,
        &Caller::finalize,       &Caller::finalize,      &Caller::get,  &Caller::get,
        &Caller::destroy,        &Caller::copy_settings, &Caller::plan, &Caller::run,
        &Caller::ask_the_library};
    while (!choose_.is_spent() && held_.size() < 200) (this->*choose_.among(calls))();
  }

 private:
  struct Held {
    sailfin_descriptor descriptor = nullptr;
    const Attributes* attributes = &kinds().front().second;
  };

  void hold(sailfin_descriptor descriptor) {
    const std::string label = descriptor->target->label();
    Held held{descriptor};
    constexpr std::array labels{"handle", "tensor", "graph", "plan", "kernel", "folding"};
    for (std::size_t i = 0; i < kinds().size(); ++i) {
      const impl::OperationTraits* found = impl::find_operation(kinds()[i].first);
      if (label.starts_with(found != nullptr ? found->spec->name : labels.at(i)))
        held.attributes = &kinds()[i].second;
    }
    held_.push_back(held);
  }

  Held any() {
    if (held_.empty() || choose_.one_in(32)) return {};
    return choose_.one_in(2) ? choose_.among(held_) : held_.back();
  }

  sailfin_attribute attribute_of(const Held& held) {
    return choose_.one_in(32) ? static_cast<sailfin_attribute>(choose_.wild())
                              : choose_.among(*held.attributes);
  }

  /// Valid descriptors are rare by chance, so these are the ones that other calls start from.
  void add_graph() {
    const std::optional<Graph> graph = chosen_graph(choose_);
    if (!graph) return;
    const detail::Descriptor descriptor = graph->descriptor();
    hold(new sailfin_descriptor_s{*descriptor.get()});
    for (const detail::Descriptor& operation : descriptor.descriptors(SAILFIN_GRAPH_OPERATIONS))
      hold(new sailfin_descriptor_s{*operation.get()});
  }

  void create() {
    sailfin_descriptor made = nullptr;
    const auto kind = choose_.one_in(32) ? static_cast<sailfin_kind>(choose_.wild())
                                         : choose_.among(kinds()).first;
    if (succeeds(sailfin_create(kind, choose_.one_in(32) ? nullptr : &made))) hold(made);
  }

  void set() {
    const Held held = any();
    const sailfin_attribute id = attribute_of(held);
    // A wrong value would be a wrong address, or start thousands of threads.
    if (id == SAILFIN_HANDLE_PARALLEL_FOR || id == SAILFIN_HANDLE_THREADS) return;
    const std::size_t count = choose_.one_in(2) ? choose_.below(10) : 1;
    const auto give = [&](sailfin_value_type type, const auto& values) {
      const std::int64_t said =
          choose_.one_in(32) ? choose_.among(Dims{-1, INT64_MIN, INT64_MAX}) : std::ssize(values);
      return succeeds(
          sailfin_set(held.descriptor, id, choose_.one_in(64) ? 5 + type : type, said,
                      choose_.one_in(64) ? nullptr : static_cast<const void*>(values.data())));
    };
    const auto list = [&](const auto& make) {
      std::vector<decltype(make())> values(count);
      std::ranges::generate(values, make);
      return values;
    };
    static_cast<void>(give(SAILFIN_INT64, list([&] { return choose_.usually_within(0, 8); })) ||
                      give(SAILFIN_DESCRIPTOR, list([&] { return any().descriptor; })) ||
                      give(SAILFIN_DOUBLE, list([&] { return choose_.real(); })) ||
                      give(SAILFIN_TEXT, choose_.text()));
  }

  void finalize() { succeeds(sailfin_finalize(any().descriptor)); }

  void get() {
    const Held held = any();
    const sailfin_attribute id = attribute_of(held);
    const auto capacity = static_cast<std::int64_t>(choose_.below(6)) - 1;
    for (sailfin_value_type type = -1; type <= SAILFIN_DESCRIPTOR; ++type) {
      std::vector<sailfin_descriptor> room(std::max<std::int64_t>(capacity, 0));
      std::int64_t count = 0;
      succeeds(sailfin_get(held.descriptor, id, type, capacity,
                           choose_.one_in(8) ? nullptr : &count, static_cast<void*>(room.data())));
      for (sailfin_descriptor given : room) {
        if (type == SAILFIN_DESCRIPTOR && given != nullptr) hold(given);
      }
    }
  }

  void destroy() {
    if (held_.empty()) return sailfin_destroy(nullptr);
    std::swap(choose_.among(held_), held_.back());
    sailfin_destroy(held_.back().descriptor);
    held_.pop_back();
  }

  /// Into a new descriptor of the same kind, which other calls may then change.
  void copy_settings() {
    const Held from = any();
    sailfin_descriptor made = nullptr;
    const auto kind =
        std::ranges::find(kinds(), from.attributes, [](const auto& each) { return &each.second; });
    if (!succeeds(sailfin_create(kind->first, &made))) return;
    hold(made);
    for (const sailfin_attribute id : *from.attributes) {
      for (sailfin_value_type type = 0; type <= SAILFIN_DESCRIPTOR; ++type) {
        std::array<sailfin_descriptor, 16> room{};
        std::int64_t count = 0;
        if (sailfin_get(from.descriptor, id, type, std::ssize(room), &count,
                        static_cast<void*>(room.data())) != SAILFIN_SUCCESS)
          continue;
        if (count > 0 && count <= std::ssize(room))
          succeeds(sailfin_set(made, id, type, count, static_cast<void*>(room.data())));
        if (type == SAILFIN_DESCRIPTOR) std::ranges::for_each(room, sailfin_destroy);
      }
    }
  }

  void plan() {
    sailfin_descriptor graph = any().descriptor;
    sailfin_descriptor made = nullptr;
    if (choose_.one_in(2) && succeeds(sailfin_create(SAILFIN_GRAPH, &made))) {
      hold(made);
      succeeds(sailfin_set(made, SAILFIN_GRAPH_OPERATIONS, SAILFIN_DESCRIPTOR, 1,
                           static_cast<void*>(&graph)));
      succeeds(sailfin_finalize(graph = made));
    }
    succeeds(sailfin_create(SAILFIN_PLAN, &made));
    hold(made);
    sailfin_descriptor handle = cpu_.descriptor().get();
    succeeds(
        sailfin_set(made, SAILFIN_PLAN_HANDLE, SAILFIN_DESCRIPTOR, 1, static_cast<void*>(&handle)));
    succeeds(
        sailfin_set(made, SAILFIN_PLAN_GRAPH, SAILFIN_DESCRIPTOR, 1, static_cast<void*>(&graph)));
    if (!choose_.one_in(4)) succeeds(sailfin_finalize(made));
  }

  /// Tensors lie in one block with room on both sides, where they may be misaligned or overlap.
  void run() {
    constexpr std::size_t slot_bytes = 4 << 20;
    constexpr std::size_t slots = 32;
    static std::vector<std::uint64_t> block((slots + 2) * slot_bytes / 8);
    char* const first = reinterpret_cast<char*>(block.data()) + slot_bytes;
    sailfin_descriptor plan = any().descriptor;
    std::vector<sailfin_binding> bindings;
    sailfin_descriptor graph = nullptr;
    if (sailfin_get(plan, SAILFIN_PLAN_GRAPH, SAILFIN_DESCRIPTOR, 1, nullptr,
                    static_cast<void*>(&graph)) == SAILFIN_SUCCESS) {
      const detail::Descriptor owned{graph};
      if (!is_small(graph)) return;
      for (const sailfin_attribute which : {SAILFIN_GRAPH_INPUTS, SAILFIN_GRAPH_OUTPUTS}) {
        for (const detail::Descriptor& tensor : owned.descriptors(which)) {
          const std::size_t slot =
              (choose_.one_in(16) ? choose_.below(slots) : bindings.size()) % slots;
          char* const data =
              first + slot * slot_bytes + (choose_.one_in(16) ? choose_.below(64) : 0);
          bindings.push_back(
              {choose_.one_in(64) ? choose_.wild() : tensor.integer(SAILFIN_TENSOR_UID),
               choose_.one_in(64) ? nullptr : data});
        }
      }
    }
    const Buffer workspace{cpu_, choose_.one_in(8) ? choose_.below(256) : slot_bytes};
    succeeds(sailfin_run(plan, choose_.one_in(32) ? -1 : std::ssize(bindings),
                         choose_.one_in(32) ? nullptr : bindings.data(),
                         choose_.one_in(32) ? nullptr : workspace.data(), workspace.bytes(),
                         nullptr));
  }

  void ask_the_library() {
    const auto which = static_cast<std::int32_t>(choose_.wild());
    std::int64_t value = 0;
    succeeds(sailfin_counter(which, choose_.one_in(4) ? nullptr : &value));
    succeeds(sailfin_device_count(which, choose_.one_in(4) ? nullptr : &value));
    require(*sailfin_status_name(which) != '\0', "every status has a name");
    sailfin_descriptor handle = any().descriptor;
    void* data = nullptr;
    if (!succeeds(
            sailfin_allocate(handle, choose_.below(256), choose_.one_in(8) ? nullptr : &data)))
      return;
    succeeds(sailfin_copy(handle, data, data, choose_.below(2), nullptr));
    succeeds(sailfin_synchronize(handle, nullptr));
    succeeds(sailfin_free(handle, data));
  }

  Choices choose_;
  Handle cpu_{Device::cpu(), {.threads = 2}};
  std::vector<Held> held_;
};

}  // namespace

void c_calls(Bytes bytes) { Caller{bytes}.make_calls(); }

}  // namespace sailfin::fuzz

#include "program.hpp"

namespace sailfin::onnx {
namespace {

std::size_t bytes_of(const Program& program) {
  // About what a port's shape, uid and allocations take.
  constexpr std::size_t port_bytes = 128;
  const std::size_t ports = program.key.varying.size() + program.inputs.size() +
                            program.outputs.size() + program.numbers.bindings.size();
  return sizeof program + ports * port_bytes + (program.plan ? program.plan->host_bytes() : 0);
}

}  // namespace

Key::Key(std::vector<Argument> varying_inputs) : varying{std::move(varying_inputs)} {
  for (const Argument& argument : varying) {
    hash += std::hash<std::string>{}(argument.bytes);
    for (const std::int64_t extent : argument.extents)
      hash = hash * 1'000'003 + static_cast<std::size_t>(extent);
  }
}

std::shared_ptr<const Program> ProgramCache::find(const Planner& maker, const Key& key) {
  const std::lock_guard lock{mutex_};
  const auto found = places_.find({&maker, &key});
  if (found == places_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->program;
}

void ProgramCache::add(const Planner& maker, std::shared_ptr<const Program> program) {
  const std::size_t bytes = bytes_of(*program);
  std::list<Entry> dropped;  // Freed after the lock, since that may wait for a GPU.
  const std::lock_guard lock{mutex_};
  entries_.push_front({std::move(program), &maker, bytes});
  places_.emplace(Place{&maker, &entries_.front().program->key}, entries_.begin());
  bytes_ += bytes;
  while (bytes_ > most_bytes) {
    const Entry& oldest = entries_.back();
    places_.erase({oldest.maker, &oldest.program->key});
    bytes_ -= oldest.bytes;
    dropped.splice(dropped.end(), entries_, std::prev(entries_.end()));
  }
}

}  // namespace sailfin::onnx

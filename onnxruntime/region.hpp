// Connected nodes that run as one sailfin graph. It is built and planned for each new input shape.
#pragma once

#include <atomic>
#include <functional>
#include <list>

#include "builder.hpp"
#include "target.hpp"

namespace sailfin::onnx {

/// What is known before any run.
struct Outline {
  struct Input {
    DType type = DType::f32;
    bool is_constant = false;
    bool is_read_on_host = false;
  };

  std::vector<Node> nodes;
  std::vector<std::string> input_names;
  std::vector<Input> inputs;
  std::vector<std::string> output_names;
};

/// The tensors of one run.
class Call {
 public:
  Call() = default;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call() = default;

  [[nodiscard]] virtual Dims extents(std::size_t input) const = 0;
  [[nodiscard]] virtual const void* data(std::size_t input) const = 0;
  [[nodiscard]] virtual void* allocate(std::size_t output, const Dims& extents) const = 0;
};

/// Thread-safe.
class Region {
 public:
  Region(Outline outline, Target& target);

  void run(const Call& call);

 private:
  static constexpr std::size_t most_programs = 32;

  /// All that a program depends on.
  struct Key {
    std::vector<Argument> varying;
    bool outputs_are_aligned = true;

    bool operator==(const Key&) const = default;
  };

  /// Tensors that the region owns.
  struct Store {
    std::vector<Buffer> buffers;
    std::vector<Binding> bindings;
  };

  struct Program;

  struct Generator {
    std::uint64_t seed = 0;
    std::atomic<std::uint64_t> calls{0};
  };

  [[nodiscard]] Argument argument_of(const Call& call, std::size_t input) const;
  std::shared_ptr<const Program> find_program(const Call& call, const Key& key);
  std::shared_ptr<const Program> make_program(const Call& call, const Key& key);
  std::shared_ptr<const Store> run_setup(const Call& call, const Graph& setup,
                                         const Sources& sources);
  [[nodiscard]] Store store_numbers(const Sources& sources) const;

  const Outline outline_;
  Target& target_;
  std::map<const Node*, Generator> generators_;

  std::mutex programs_mutex_;
  std::list<std::pair<Key, std::shared_ptr<const Program>>> programs_;  ///< The latest used first.

  std::mutex making_mutex_;
  std::vector<Argument> arguments_;  ///< Those of the constants are read once.
  std::map<std::string, std::weak_ptr<const Store>> setups_;  ///< By their graphs' JSON.
};

}  // namespace sailfin::onnx

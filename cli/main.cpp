// The sailfin command: its flags, and nothing else.
#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "bench/bench.hpp"
#include "bench/operation.hpp"
#include "check/check.hpp"
#include "info.hpp"
#include "precompile/precompile.hpp"
#include "replay/replay.hpp"
#include "run.hpp"
#include "sailfin/library.hpp"

namespace sailfin::cli {
namespace {

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

void add_list(CLI::App& bench, const std::string& flag, std::vector<std::string>& values,
              const std::string& help) {
  bench.add_option(flag, values, help)->delimiter(',')->allow_extra_args(false);
}

/// A flag for each field that a suite's layers may have.
void add_layer_flags(CLI::App& bench, BenchOptions& options) {
  for (const Operation* operation : operations()) {
    for (const Field& field : operation->fields) {
      const std::string flag = flag_for(field.name);
      if (bench.get_option_no_throw(flag) != nullptr) continue;
      const std::string help{field.help};
      const auto store = [&options, &field](const std::string& value) {
        options.layer_flags[std::string{field.name}] = value;
      };
      CLI::Option* option = field.form == Field::flag
                                ? bench.add_flag_callback(
                                      flag, [store] { store("true"); }, help)
                                : bench.add_option_function<std::string>(flag, store, help);
      option->group("One problem, in place of a suite")->disable_flag_override();
    }
  }
}

CLI::App* add_bench(CLI::App& app, BenchOptions& options) {
  CLI::App& bench =
      *app.add_subcommand("bench", "Check and time layers beside the floor and a peer");
  bench.add_option("suite", options.suite,
                   "A built-in suite, a JSON file or a model.onnx (default: all built in)");
  add_list(bench, "-f,--filter", options.filters, "Only layers whose name holds one of these");
  bench.add_flag("--quick", options.quick, "Only a few well-known layers");
  bench.add_option("-d,--device", options.device, "cpu, cuda[:N] or hip[:N] (default: the best)");
  add_list(bench, "--types", options.types, "f16, bf16, f32, f64 (default: the suite's)");
  add_list(bench, "--layouts", options.layouts, "first, last: where channels lie (default: both)");
  add_list(bench, "--passes", options.passes,
           "forward, forward+backward, dgrad, wgrad (default: all)");
  bench.add_option("--threads", options.threads, "CPU threads (default: one per core)")
      ->check(CLI::Range(1, 4096));
  bench.add_option("--batch-divisor", options.batch_divisor, "Default: 16 for a suite on the CPU")
      ->check(CLI::Range(1, 1 << 30));
  bench.add_option("--engine", options.engine, "Force reference, cpu, gpu or cudnn");
  bench.add_option("--kernel", options.kernel, "Force a forward kernel, by the start of its name");
  bench.add_option("--backward-kernel", options.backward_kernel, "The same for backward");
  bench.add_flag("--tf32", options.tf32, "Allow TF32, for the peers too");
  bench.add_flag("--autotune", options.autotune, "Time every GPU kernel, and take the fastest");
  bench.add_flag("--no-peers", options.no_peers, "Leave out cuDNN and oneDNN");
  bench.add_flag("--details", options.details, "Name each kernel, and time each direction alone");
  bench.add_flag("--overhead", options.overhead, "Measure planning, compiles and launches instead");
  bench.add_flag("--json", options.json, "Print JSON in place of the table");
  bench.add_option("-o,--output", options.output, "Also write the JSON to this file");
  add_layer_flags(bench, options);
  return &bench;
}

CLI::App* add_replay(CLI::App& app, ReplayOptions& options) {
  CLI::App& replay = *app.add_subcommand(
      "replay", "Run a graph's JSON, time it, and check it against the reference");
  replay.add_option("file", options.file, "The graph, or - for standard input")->required();
  replay.add_option("-d,--device", options.device, "cpu, cuda[:N] or hip[:N] (default: the best)");
  replay.add_option("--threads", options.threads, "CPU threads (default: one per core)")
      ->check(CLI::Range(1, 4096));
  replay.add_option("--engine", options.engine, "Force reference, cpu, gpu or cudnn");
  replay.add_option("--seed", options.seed, "Of the inputs (default: 0)");
  replay.add_option("--tolerance", options.tolerance, "Multiplies the error that the types allow")
      ->check(CLI::Range(0.0, 1e6));
  replay.add_flag("--tf32", options.tf32, "Allow TF32");
  replay.add_flag("--unfused", options.unfused, "Let no kernel serve two operations");
  replay.add_flag("--no-check", options.no_check, "Leave out the reference, which is slow");
  replay.add_flag("--draw", options.draw, "Print the graph for Graphviz, and run nothing");
  return &replay;
}

CLI::App* add_precompile(CLI::App& app, PrecompileOptions& options) {
  CLI::App& precompile =
      *app.add_subcommand("precompile", "Fill the kernel cache for a GPU that need not be here");
  precompile.add_option("files", options.files,
                        "Suites, graphs, or logs of graphs (default: every built-in suite)");
  add_list(precompile, "--arch", options.architectures, "Such as sm_80, sm_90a or gfx942");
  precompile.get_option("--arch")->required();
  add_list(precompile, "-f,--filter", options.suite.filters,
           "Only a suite's layers whose name holds one of these");
  add_list(precompile, "--types", options.suite.types, "For suites (default: the suite's)");
  add_list(precompile, "--layouts", options.suite.layouts,
           "For suites: first, last (default: both)");
  precompile.add_flag("--tf32", options.tf32, "Also for plans that allow TF32");
  return &precompile;
}

/// The Python package's command takes those before it starts this program.
void refuse_models(std::span<char*> arguments) {
  const auto is_model = [](const char* each) { return lower_case(each).ends_with(".onnx"); };
  if (arguments.size() > 2 && std::string_view{arguments[1]} == "bench" &&
      std::ranges::any_of(arguments.subspan(2), is_model)) {
    throw std::runtime_error{
        "a model needs ONNX Runtime, which this program lacks; pip install "
        "'sailfin[onnxruntime]', and use python -m sailfin bench"};
  }
}

int run(int argc, char** argv) {
  refuse_models({argv, argv + argc});
  CLI::App app{"Fast deep-learning primitives", "sailfin"};
  app.set_version_flag("--version", version());
  app.require_subcommand(0, 1);
  CLI::App* info = app.add_subcommand("info", "List devices, libraries and the kernel cache");
  const CLI::Option* check = info->add_flag("--check")->description(
      "Also run every family of kernels against the reference");
  BenchOptions options;
  const CLI::App* bench = add_bench(app, options);
  ReplayOptions replaying;
  const CLI::App* replay = add_replay(app, replaying);
  PrecompileOptions precompiling;
  const CLI::App* precompile = add_precompile(app, precompiling);
  CLI::App* cache = app.add_subcommand("cache", "Show or clear the cache of compiled kernels");
  cache->require_subcommand(0, 1);
  cache->add_subcommand("show", "Say where it is and what it holds (the default)");
  const CLI::App* clear = cache->add_subcommand("clear", "Remove every kernel from it");
  CLI::App* launch =
      app.add_subcommand("run", "Start a program with sailfin in place of cuDNN and MIOpen");
  launch->footer("The program follows, as in: sailfin run --report -- python train.py");
  const CLI::Option* report =
      launch->add_flag("--report")
          ->description("End with a table of the calls that were served and forwarded, and why");

  const std::span<char*> program = program_in({argv, static_cast<std::size_t>(argc)});
  try {
    app.parse(argc - static_cast<int>(program.size()), argv);
    if (launch->parsed() && program.empty()) throw CLI::RequiredError{"A program to run"};
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : exit_usage;
  }
  if (launch->parsed()) return run_program(program, report->count() > 0);
  // No other command meets sizes that it was not given, and compiles would disturb its timing.
  setenv("SAILFIN_BACKGROUND_COMPILES", "0", 0);
  if (bench->parsed()) return run_bench(options) ? 0 : exit_failure;
  if (info->parsed()) {
    print_info();
    if (*check && !check_devices()) return exit_failure;
  } else if (precompile->parsed()) {
    run_precompile(precompiling);
  } else if (replay->parsed()) {
    run_replay(replaying);
  } else if (cache->parsed()) {
    if (clear->parsed()) clear_cache();
    print_cache();
  } else {
    fmt::print(stderr, "{}", app.help());
    return exit_usage;
  }
  return 0;
}

}  // namespace
}  // namespace sailfin::cli

int main(int argc, char** argv) {
  try {
    return sailfin::cli::run(argc, argv);
  } catch (const std::bad_alloc&) {
    std::cerr << "sailfin: the problem does not fit in the host's memory\n";
    return sailfin::cli::exit_failure;
  } catch (const std::exception& error) {
    std::cerr << "sailfin: " << error.what() << '\n';
    return sailfin::cli::exit_failure;
  }
}

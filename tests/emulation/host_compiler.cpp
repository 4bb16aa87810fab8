#include "emulation/host_compiler.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <thread>

#include "core/error.hpp"
#include "runtime/concurrently.hpp"
#include "runtime/digest.hpp"
#include "runtime/shared_library.hpp"

namespace sailfin::testing {
namespace {

namespace fs = std::filesystem;
using impl::KernelRequest;
using impl::SourceFile;
using impl::text;

/// Fewer would spend their time on starting the compiler, and more would need too much memory.
constexpr std::size_t least_batch = 8;
constexpr std::size_t most_batch = 64;

struct Job {
  const KernelRequest* request;
  std::string key;
};

/// Jobs that share their sources and their file.
using Batch = std::span<const Job>;

/// -Og compiles as fast as -O0, and its code runs as fast as that of -O1.
std::string compile_command(int lanes) {
  return text(
      "'{}' -std=c++20 -Og -g1 -fsanitize=address,alignment -fno-sanitize-recover=all "
      "-ffp-contract=off -fno-strict-aliasing -fno-exceptions -fvisibility=hidden -fPIC -shared "
      "-pipe -nostdinc -I. -DSF_HOST_LANES={} batch.cpp -o batch.so",
      SAILFIN_HOST_COMPILER, lanes);
}

const fs::path& cache_folder() {
  static const fs::path folder = fs::canonical("/proc/self/exe").parent_path() / "emulated_kernels";
  return folder;
}

fs::path object_path(const std::string& key) { return cache_folder() / (key + ".so"); }
std::string entry_name(const std::string& key) { return "sf_describe_" + key; }

/// Gives each kernel a first parameter whose type holds its SF_KERNEL bound.
std::string with_thread_bounds(std::string source) {
  constexpr std::string_view macro = "SF_KERNEL(";
  for (std::size_t at = source.find(macro); at != std::string::npos; at = source.find(macro, at)) {
    const std::size_t start = at += macro.size();
    for (int depth = 1; depth > 0; ++at) depth += (source.at(at) == '(') - (source.at(at) == ')');
    const std::size_t next_word = source.find_first_not_of(" \n", at);
    if (next_word == std::string::npos || source.compare(next_word, 4, "void") != 0) continue;
    const std::string bound =
        source.substr(start, std::min(at - 1, source.find(',', start)) - start);
    source.insert(source.find('(', at) + 1, text("::sf::host::ThreadBound<({})>, ", bound));
  }
  return source;
}

std::vector<SourceFile> with_host_headers(std::span<const SourceFile> sources) {
  std::vector<SourceFile> files{sources.begin(), sources.end()};
  for (const SourceFile& header : emulation_headers()) {
    if (header.name.ends_with("_host.hpp") || header.name == "machine.hpp") files.push_back(header);
  }
  return files;
}

std::string translation_unit(Batch batch) {
  std::string unit = text("#include \"{}\"\n", batch.front().request->file);
  for (const auto& [request, key] : batch) {
    unit += text(
        "extern \"C\" [[gnu::visibility(\"default\")]] void {0}(sf::host::Kernel* kernel) "
        "{{ *kernel = sf::host::describe<&{1}>(&{1}); }}\n",
        entry_name(key), request->instantiation);
  }
  return unit;
}

void write_file(const fs::path& path, std::string_view content) {
  fs::create_directories(path.parent_path());
  std::ofstream{path} << content;
}

/// Links the finished object under each kernel's key. That is atomic, so processes may race.
void compile(Batch batch, int lanes) {
  fs::create_directories(cache_folder());
  std::string name = cache_folder() / "draft-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) impl::fail(Status::compile_failed, "cannot create {}", name);
  const fs::path draft = name;
  for (const SourceFile& file : with_host_headers(batch.front().request->sources)) {
    write_file(draft / file.name, with_thread_bounds(std::string{file.text}));
  }
  write_file(draft / "batch.cpp", translation_unit(batch));

  const std::string command = text("cd '{}' && {} >log 2>&1", name, compile_command(lanes));
  if (std::system(command.c_str()) != 0) {
    std::ostringstream log;
    log << std::ifstream{draft / "log"}.rdbuf();
    fs::remove_all(draft);
    impl::fail(Status::compile_failed, "compiling {} for the host failed:\n{}",
               batch.front().request->file, log.str());
  }
  for (const Job& job : batch) {
    std::error_code lost_the_race;
    fs::create_hard_link(draft / "batch.so", object_path(job.key), lost_the_race);
  }
  fs::remove_all(draft);
}

std::vector<Job> make_jobs(std::span<const KernelRequest> requests, int lanes) {
  std::map<const SourceFile*, std::string> digests;
  std::vector<Job> jobs;
  for (const KernelRequest& request : requests) {
    std::string& sources = digests[request.sources.data()];
    if (sources.empty()) {
      sources = compile_command(lanes) + __VERSION__;
      for (const SourceFile& file : with_host_headers(request.sources))
        sources = impl::digest(text("{}{}{}", sources, impl::digest(file.text), file.name));
    }
    jobs.push_back(
        {&request, impl::digest(text("{}\n{}\n{}", sources, request.file, request.instantiation))});
  }
  return jobs;
}

void compile_missing(const std::vector<Job>& jobs, int lanes) {
  std::map<std::pair<const SourceFile*, std::string_view>, std::vector<Job>> by_file;
  for (const Job& job : jobs) {
    if (fs::exists(object_path(job.key))) continue;
    std::vector<Job>& missing = by_file[{job.request->sources.data(), job.request->file}];
    if (std::ranges::count(missing, job.key, &Job::key) == 0) missing.push_back(job);
  }
  const std::size_t cores = std::max(1U, std::thread::hardware_concurrency());
  std::vector<Batch> batches;
  for (const auto& [file, missing] : by_file) {
    const std::size_t size = std::clamp(missing.size() / cores + 1, least_batch, most_batch);
    for (std::size_t first = 0; first < missing.size(); first += size) {
      batches.push_back(Batch{missing}.subspan(first, std::min(size, missing.size() - first)));
    }
  }
  impl::concurrently(batches.size(), [&](std::size_t index) { compile(batches[index], lanes); });
}

sf::host::Kernel open_kernel(const Job& job) {
  std::string reason;
  const auto library = impl::SharedLibrary::open(object_path(job.key), &reason);
  if (!library) impl::fail(Status::compile_failed, "{}: {}", job.request->instantiation, reason);
  sf::host::Kernel kernel{};
  impl::LibraryFunction<void(sf::host::Kernel*)>{*library, entry_name(job.key).c_str()}(&kernel);
  return kernel;
}

}  // namespace

std::vector<sf::host::Kernel> host_kernels(std::span<const KernelRequest> requests, int lanes) {
  const std::vector<Job> jobs = make_jobs(requests, lanes);
  compile_missing(jobs, lanes);
  std::vector<sf::host::Kernel> kernels(jobs.size());
  std::ranges::transform(jobs, kernels.begin(), open_kernel);
  return kernels;
}

}  // namespace sailfin::testing

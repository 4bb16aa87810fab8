#include "precompile/precompile.hpp"

#include <map>
#include <mutex>
#include <optional>

#include "bench/gpu_rig.hpp"
#include "bench/layer.hpp"
#include "runtime/concurrently.hpp"
#include "sailfin/library.hpp"

namespace sailfin::cli {
namespace {

/// Each subject is planned at parts * sizes_per_part sizes.
constexpr std::size_t parts = 8;
constexpr std::size_t sizes_per_part = 1024;

/// Tiles also depend on how many multiprocessors a model has, which is nearly always even.
constexpr int most_multiprocessors = 304;

class Precompiler {
 public:
  Precompiler(const std::vector<Subject>& subjects, const std::function<Handle(int)>& open,
              bool tf32)
      : subjects_{subjects}, tf32_{tf32}, progress_(subjects.size()) {
    models_.assign(most_multiprocessors / 8, open(0));  // The usual one, for a fifth of the sizes.
    for (int count = 2; count <= most_multiprocessors; count += 2) models_.push_back(open(count));
  }

  void run() {
    // Neighbours in the list are then different subjects, and seldom wait for the same kernel.
    const std::size_t group = 4 * parts;
    for (std::size_t first = 0; first < subjects_.size(); first += group) {
      const std::size_t count = std::min(group, subjects_.size() - first);
      impl::concurrently(count * parts,
                         [&](std::size_t i) { run_part(first + i % count, i / count); });
    }
  }

 private:
  struct Progress {
    std::size_t parts = 0;
    std::size_t sizes = 0;
  };

  void run_part(std::size_t index, std::size_t part) try {
    const Subject& subject = subjects_[index];
    if (part == 0) {
      subject.plan(models_.front(), {}, nullptr);
      subject.plan(models_.front(), {.allow_tf32 = tf32_}, nullptr);
    }
    std::size_t valid = 0;
    std::map<std::string, int> times_chosen;
    std::size_t neighbours = 0;
    for (std::size_t i = 0; i < sizes_per_part; ++i) {
      const std::uint64_t seed = part * sizes_per_part + i;
      const std::optional<std::string> kernels = plan_at(subject, Sizes{seed}, seed);
      valid += kernels ? 1 : 0;
      // Where a rare kernel is chosen, rarer ones lie close by.
      if (!kernels || ++times_chosen[*kernels] > 4 || neighbours >= sizes_per_part) continue;
      for (std::uint64_t other = 32 * seed; other < 32 * (seed + 1); ++other, ++neighbours)
        static_cast<void>(plan_at(subject, Sizes{seed}.neighbour(other), other));
    }
    report(index, valid);
  } catch (const Error& error) {
    fail("{}: {}", subjects_[index].title, error.what());
  }

  /// None where the window is larger than the image, or the like: nobody can run that size.
  [[nodiscard]] std::optional<std::string> plan_at(const Subject& subject, Sizes sizes,
                                                   std::uint64_t seed) const try {
    Sizes setting{~seed};
    const Handle& model = models_[setting.choice(models_.size())];
    return subject.plan(model, {.allow_tf32 = tf32_ && setting.choice(2) == 0}, &sizes);
  } catch (const Error& error) {
    if (error.status() != Status::bad_argument && error.status() != Status::not_supported) throw;
    return std::nullopt;
  }

  void report(std::size_t index, std::size_t sizes) {
    const std::scoped_lock lock{mutex_};
    Progress& progress = progress_[index];
    progress.sizes += sizes;
    if (++progress.parts < parts) return;
    fmt::print(stderr, "[{}/{}] {}: {} sizes, {} kernels compiled so far\n", ++finished_,
               subjects_.size(), subjects_[index].title, progress.sizes, stats().compiles);
    if (progress.sizes < parts * sizes_per_part / 4)
      fmt::print(stderr,
                 "  Most other sizes do not fit this graph: give it at each size that you need\n");
  }

  const std::vector<Subject>& subjects_;
  bool tf32_;
  std::vector<Handle> models_;
  std::mutex mutex_;  ///< Guards the rest.
  std::vector<Progress> progress_;
  std::size_t finished_ = 0;
};

}  // namespace

void plan_at_all_sizes(const std::vector<Subject>& subjects, const std::function<Handle(int)>& open,
                       bool tf32) {
  Precompiler{subjects, open, tf32}.run();
}

void run_precompile(const PrecompileOptions& options) {
  // All that is wrong with the arguments is said before the long part.
  std::vector<Handle> targets;
  targets.reserve(options.architectures.size());
  for (const std::string& each : options.architectures)
    targets.push_back(Handle::for_target(lower_case(each)));
  std::vector<Subject> subjects;
  for (const std::string& file :
       options.files.empty() ? std::vector<std::string>{""} : options.files)
    std::ranges::move(load_subjects(file, targets.at(0), options.suite),
                      std::back_inserter(subjects));

  for (const Handle& target : targets) {
    const std::int64_t before = stats().compiles;
    plan_at_all_sizes(
        subjects, [&](int count) { return Handle::for_target(target.architecture(), count); },
        options.tf32);
    const std::int64_t own = precompile_rig(target.architecture());
    fmt::print("{}: compiled {} kernels\n", target.architecture(), stats().compiles - before + own);
  }
  const CacheUsage usage = cache_usage();
  fmt::print("{} now holds {} kernels ({:.1f} MB)\n", usage.directory, usage.entries,
             static_cast<double>(usage.bytes) / 1e6);
}

}  // namespace sailfin::cli

#include "call.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "report.hpp"
#include "runtime/log.hpp"

namespace sailfin::dropin {
namespace {

/// What a stub's name stands for. Never freed, since programs call during their exit.
struct Export {
  const Api& api;
  std::string_view name;
  const Implemented* ours;
  void* vendors;
};

struct Thread {
  const Export* called = nullptr;
  const detail::Bound* bound = nullptr;
  bool has_passed_on = false;
  /// Not a std::string, which would be destroyed before the exit handlers that still call.
  std::array<char, 1024> last_error{};
};
thread_local Thread thread;

const Api& api_for(std::string_view function) {
  if (function.starts_with("cudnn")) {
    static const Api& loaded = *new Api{cudnn::describe()};
    return loaded;
  }
  static const Api& loaded = *new Api{miopen::describe()};
  return loaded;
}

Export resolve(const char* name) {
  const Api& owner = api_for(name);
  const auto row = std::ranges::find(owner.functions, name, &Implemented::name);
  return {owner, name, row == owner.functions.end() ? nullptr : &*row,
          owner.vendors ? owner.vendors->find(name) : nullptr};
}

void note(Outcome outcome, std::string_view why) {
  count(outcome, thread.called->name, why);
  if (outcome != Outcome::served && impl::log_enabled())
    impl::log_line(text("{} is {}: {}", thread.called->name, name(outcome), why));
}

int end_with(int status, std::string_view message) {
  auto& kept = thread.last_error;
  kept[0] = '\0';
  if (message.empty()) return status;
  note(Outcome::refused, message);
  kept.at(text("{}: {}", thread.called->name, message).copy(kept.data(), kept.size() - 1)) = '\0';
  return status;
}

std::string nobody_serves(std::string_view why) {
  const Api& owner = api();
  return owner.vendors ? text("{}, and neither does {}", why, owner.vendors->path())
                       : text("{}, and {} is absent: {}", why, owner.name, owner.absence);
}

constexpr std::string_view unknown_function = "sailfin does not have this function";

int refuse_unknown_function() noexcept {
  const int status = api().status_of(Status::not_supported);
  try {
    return end_with(status, nobody_serves(unknown_function));
  } catch (const std::bad_alloc&) {
    return status;
  }
}

/// Such calls would drown the report.
bool only_describes(std::string_view name) {
  return name.find("Descriptor") != std::string_view::npos ||
         name.find("Get") != std::string_view::npos;
}

void run_or_forward(const detail::Bound& bound) {
  const Role role = thread.called->ours->role;
  if (api().vendors) {
    bound.check_objects(role != Role::stand_in);
    if (role == Role::stand_in) {
      if (!pass_on()) forward(unknown_function);
      return;
    }
  }
  try {
    bound.run_body();
    if (role == Role::computes && !thread.has_passed_on) note(Outcome::served, "");
  } catch (const Error& error) {
    if (thread.has_passed_on || (!api().vendors && error.status() != Status::not_supported)) throw;
    forward(error.what());
  }
}

}  // namespace

const Api& api() { return thread.called->api; }

void refuse(std::string message) {
  throw Failure{api().status_of(Status::bad_argument), std::move(message)};
}

bool pass_on() {
  if (thread.called->vendors == nullptr) return false;
  // The vendor's library may call back into the program, and that into us.
  const auto outer = std::tuple{thread.called, thread.bound, true};
  const int status = thread.bound->run_vendors(thread.called->vendors);
  std::tie(thread.called, thread.bound, thread.has_passed_on) = outer;
  if (status != 0) throw Failure{status};
  return true;
}

void forward(std::string_view why) {
  if (thread.called->vendors == nullptr)
    throw Failure{api().status_of(Status::not_supported), nobody_serves(why)};
  if (thread.called->ours->role == Role::computes) note(Outcome::forwarded, why);
  pass_on();
}

bool offer(std::string_view why) {
  try {
    if (!pass_on()) return false;
  } catch (const Failure& failure) {
    if (failure.status == api().status_of(Status::execution_failed)) throw;
    return thread.has_passed_on = false;
  }
  note(Outcome::forwarded, why);
  return true;
}

std::string take_last_error() {
  std::string message = thread.last_error.data();
  thread.last_error[0] = '\0';
  return message;
}

int detail::answer(const Bound& bound) noexcept {
  thread.bound = &bound;
  thread.has_passed_on = false;
  try {
    try {
      run_or_forward(bound);
      return 0;
    } catch (const Failure& failure) {
      return end_with(failure.status, failure.message);
    } catch (const Error& error) {
      return end_with(api().status_of(error.status()), error.what());
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      return end_with(api().status_of(Status::internal_error), error.what());
    }
  } catch (...) {
    return api().status_of(Status::allocation_failed);
  }
}

/// Where the stub of that name should jump.
extern "C" SAILFIN_API void* sailfin_dropin_route(const char* name, void** resolved) noexcept {
  const std::atomic_ref<void*> kept{*resolved};
  void* known = kept.load(std::memory_order_acquire);
  if (known == nullptr) {
    auto made = std::make_unique<Export>(resolve(name));
    if (kept.compare_exchange_strong(known, made.get())) known = made.release();
  }
  const Export& called = *(thread.called = static_cast<const Export*>(known));
  if (called.ours != nullptr) {
    const bool yields = called.ours->role == Role::constant && called.vendors != nullptr;
    return yields ? called.vendors : called.ours->entry;
  }
  if (called.vendors == nullptr) return reinterpret_cast<void*>(&refuse_unknown_function);
  if (!only_describes(called.name)) note(Outcome::forwarded, unknown_function);
  thread.last_error[0] = '\0';
  return called.vendors;
}

}  // namespace sailfin::dropin

// One call from a program: who answers it, and what becomes of a failure.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "core/error.hpp"
#include "objects.hpp"
#include "runtime/shared_library.hpp"

namespace sailfin::dropin {

using impl::fail;
using impl::reject;
using impl::text;

/// A body that throws Error leaves its call to the vendor's library, if that is there. So `reject`
/// need not know the vendor's exact rules, and `leave` says what sailfin does not serve.
enum class Role : std::uint8_t {
  stand_in,  ///< Runs only where the vendor's library is absent.
  constant,  ///< The same, but returns a value and not a status.
  answers,
  computes,  ///< Is counted in the report.
};

/// A function that the drop-in implements.
struct Implemented {
  std::string_view name;
  Role role;
  void* entry;
};
using Functions = std::vector<Implemented>;

/// cuDNN or MIOpen.
struct Api {
  std::string_view name;
  DeviceKind gpu;
  int (*status_of)(Status);
  Functions functions;
  std::optional<impl::SharedLibrary> vendors{};
  std::string absence{};  ///< Why there is none.
};

namespace cudnn {
Api describe();
}
namespace miopen {
Api describe();
}

/// That of the call in progress.
const Api& api();

/// Ends a call, which does not go to the vendor's library then. The status is in the vendor's
/// terms.
struct Failure {
  int status;
  std::string message{};
};

/// For an argument that might crash the vendor's library.
[[noreturn]] void refuse(std::string message);

template <class... Pointers>
void need(const Pointers*... pointers) {
  if ((!pointers || ...)) refuse("a pointer is null");
}

template <class... Arguments>
[[noreturn]] void leave(fmt::format_string<Arguments...> why, Arguments&&... arguments) {
  fail(Status::not_supported, why, std::forward<Arguments>(arguments)...);
}

/// For work that the vendor's library could not take over.
template <class Work>
void without_fallback(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    throw Failure{api().status_of(error.status()), error.what()};
  }
}

/// Makes this call in the vendor's library too, if that is there, and throws if it fails.
bool pass_on();
/// Makes it there instead, or throws that it is not supported.
void forward(std::string_view why);
/// Makes it there instead, if that library takes it.
bool offer(std::string_view why);

/// Why this thread's latest call failed, once; or nothing if it failed in the vendor's library.
std::string take_last_error();

/// The vendor's function of that name if its library is there, and otherwise the body.
template <auto Body>
class Either;

template <class... Parameters, void (*Body)(Parameters...)>
class Either<Body> {
 public:
  explicit Either(const char* name)
      : vendors_{api().vendors
                     ? reinterpret_cast<int (*)(Parameters...)>(api().vendors->symbol(name))
                     : nullptr} {}

  void operator()(Parameters... arguments) const {
    if (vendors_ == nullptr) return Body(arguments...);
    if (const int status = vendors_(arguments...)) throw Failure{status};
  }

 private:
  int (*vendors_)(Parameters...);
};

namespace detail {

/// A call with its arguments bound.
struct Bound {
  virtual void check_objects(bool may_be_null) const = 0;
  virtual void run_body() const = 0;
  [[nodiscard]] virtual int run_vendors(void* function) const = 0;

 protected:
  ~Bound() = default;
};

int answer(const Bound& bound) noexcept;

template <class T>
void check_object(const T&, bool) {}
template <class T>
void check_object(Id<T>* id, bool may_be_null) {
  if (id != nullptr || !may_be_null) check_alive(id, typeid(T));
}

template <auto Body, class... Parameters>
int enter(Parameters... arguments) {
  struct Call final : Bound {
    explicit Call(Parameters... given) : values{given...} {}

    void check_objects([[maybe_unused]] bool may_be_null) const override {
      std::apply([&](auto... each) { (check_object(each, may_be_null), ...); }, values);
    }
    void run_body() const override { std::apply(Body, values); }
    [[nodiscard]] int run_vendors(void* function) const override {
      return std::apply(reinterpret_cast<int (*)(Parameters...)>(function), values);
    }

    std::tuple<Parameters...> values;
  };
  return answer(Call{arguments...});
}

template <auto Body, class Value, class... Parameters>
void* entry_of(Value (*)(Parameters...)) {
  if constexpr (std::is_void_v<Value>)
    return reinterpret_cast<void*>(&enter<Body, Parameters...>);
  else
    return reinterpret_cast<void*>(Body);
}

}  // namespace detail
}  // namespace sailfin::dropin

// A test defines this first, to hold each body's parameters against the vendor's header.
#ifndef SAILFIN_IMPLEMENT
#define SAILFIN_IMPLEMENT(name, role, ...) \
  Implemented { #name, Role::role, detail::entry_of<__VA_ARGS__>(__VA_ARGS__) }
#endif

// What cuDNN and MIOpen do alike with their handles and descriptors.
#pragma once

#include <algorithm>

#include "call.hpp"
#include "device.hpp"

namespace sailfin::dropin {

template <class T>
void create(Id<T>** id) {
  need(id);
  *id = keep(pass_on() ? *id : nullptr, T{});
}

template <class T>
void destroy(Id<T>* id) {
  if (id == nullptr) return;
  // First, since another thread may be given the same address next.
  detail::remove_object(id, typeid(T));
  pass_on();
}

/// Programs call a handle from one thread at a time.
struct Session {
  /// Throws if sailfin does not serve this handle.
  [[nodiscard]] const Place& place() const {
    if (!served) leave("{}", why_not);
    return *served;
  }

  [[nodiscard]] Stream launch_stream() const { return place().has_streams ? stream : nullptr; }

  std::shared_ptr<const Place> served{};
  std::string why_not{};
  Stream stream = nullptr;
};
using HandleId = Id<Session>*;

inline void create_handle_with(HandleId* id, Stream stream) {
  need(id);
  // The vendor's library goes first, since it makes a context current.
  const bool has_twin = pass_on();
  Session session{.stream = stream};
  try {
    session.served = current_place();
  } catch (const Error& error) {
    if (!has_twin) throw;
    session.why_not = error.what();
  }
  *id = keep(has_twin ? *id : nullptr, std::move(session));
}

inline void create_handle(HandleId* id) { create_handle_with(id, nullptr); }

inline void set_stream(HandleId id, Stream stream) {
  const auto session = find(id);
  pass_on();
  session->stream = stream;
}

inline void get_stream(HandleId id, Stream* stream) {
  need(stream);
  *stream = find(id)->stream;
}

template <class Integer>
Dims dims(const Integer* values, int count) {
  need(values);
  return {values, values + count};
}

/// Zeros follow the values.
inline void put(const Dims& values, int count, int* to) {
  if (count > 0) need(to);
  for (int i = 0; i < count; ++i) to[i] = i < std::ssize(values) ? static_cast<int>(values[i]) : 0;
}

template <class... Ints>
void put_each(Dims values, Ints*... to) {
  need(to...);
  values.resize(sizeof...(to));
  std::size_t i = 0;
  ((*to = static_cast<int>(values[i++])), ...);
}

/// Whether a value lies from the first of its enum to `last`.
template <class Enum>
bool is_within(Enum value, Enum last) {
  return value >= Enum{} && value <= last;
}

inline bool all_at_least(const Dims& values, std::int64_t least) {
  return std::ranges::all_of(values, [least](std::int64_t value) { return value >= least; });
}

/// How many windows fit along an axis; 0 if none does.
inline std::int64_t windows_in(std::int64_t padded, std::int64_t window, std::int64_t stride,
                               std::int64_t dilation = 1) {
  const std::int64_t span = (window - 1) * dilation + 1;
  return padded < span ? 0 : (padded - span) / stride + 1;
}

}  // namespace sailfin::dropin

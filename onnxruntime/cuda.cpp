#include "cuda.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace sailfin::onnx {
namespace {

using impl::cuda::driver;

void must(const auto& call, auto... arguments) {
  driver().must(Status::execution_failed, call, arguments...);
}

/// For the calls that give an object through their first argument.
void* made_by(const auto& call, auto... arguments) {
  void* object = nullptr;
  must(call, &object, arguments...);
  return object;
}

impl::cuda::Address address_of(const void* data) {
  return std::bit_cast<impl::cuda::Address>(data);
}

}  // namespace

Cuda::Scope::Scope(const Context* context, bool is_freeing) {
  if (context == nullptr) return;
  if (context->handle.was_reset()) {
    if (is_freeing) return;
    throw Error{Status::not_initialized, "the device has been reset since this session was made"};
  }
  // A push fails once the process is ending. Whatever needs the context then fails by itself.
  is_entered_ = driver().push_context(context->primary) == impl::cuda::Result::success;
  if (is_entered_) driver().exchange_capture_mode(&mode_);
}

Cuda::Scope::~Scope() {
  if (!is_entered_) return;
  impl::cuda::Context popped = nullptr;
  driver().exchange_capture_mode(&mode_);
  driver().pop_context(&popped);
}

template <class Destroy>
Cuda::Owned Cuda::own(void* object, const Destroy& destroy) const {
  return {object, [context = context_, destroy](void* kept) {
            if (const Scope scope{&context, true}; scope.is_entered()) destroy(kept);
          }};
}

Cuda::Cuda(const Handle& handle, Stream stream) : context_{handle, nullptr}, stream_{stream} {
  impl::cuda::Ordinal device = 0;
  must(driver().device, &device, handle.device().index);
  context_.primary = made_by(driver().retain_primary_context, device);
  const Scope scope{&context_, false};
  make_pool(device);
  prepare(up_);
  prepare(down_);
}

void Cuda::make_pool(impl::cuda::Ordinal device) {
  int has_pools = 0;
  must(driver().device_attribute, &has_pools, impl::cuda::has_pools_attribute, device);
  if (has_pools == 0) return;
  // The device's default pool is the program's to set up.
  const impl::cuda::PoolProperties properties{.device = device};
  pool_ = own(made_by(pools_.create, &properties), pools_.destroy);
  std::uint64_t kept_at_a_wait = UINT64_MAX;
  must(pools_.set_attribute, pool_.get(), impl::cuda::PoolAttribute::release_threshold,
       &kept_at_a_wait);
}

Memory Cuda::borrow(std::size_t bytes) const {
  impl::cuda::Address address = 0;
  must(pools_.allocate, &address, bytes, pool_.get(), stream_);
  return own(std::bit_cast<void*>(address), [free = pools_.free, stream = stream_, pool = pool_](
                                                void* data) { free(address_of(data), stream); });
}

void Cuda::trim() const {
  if (!has_pool()) return;
  // Memory counts as lent until the host has seen the stream reach its free.
  driver().synchronize(stream_);
  pools_.trim(pool_.get(), 0);
}

void Cuda::prepare(Staging& staging) const {
  staging.pinned = own(made_by(pools_.allocate_pinned, Staging::pieces * Staging::piece_bytes, 0U),
                       [free = pools_.free_pinned, stream = stream_](void* data) {
                         driver().synchronize(stream);
                         free(data);
                       });
  for (Owned& event : staging.copied)
    event = own(made_by(graphs_.create_event, impl::cuda::event_untimed), graphs_.destroy_event);
}

bool Cuda::stages(const void* data, std::size_t bytes) const {
  // The driver's own staging is faster for more.
  if (bytes > Staging::pieces * Staging::piece_bytes) return false;
  auto attribute = impl::cuda::PointerAttribute::memory_type;
  unsigned type = 0;
  void* answer = &type;
  // One that the driver does not know has no type, or is an error.
  pools_.pointer_attributes(1, &attribute, &answer, address_of(data));
  return type == 0;
}

char* Cuda::piece(const Staging& staging, std::size_t number) const {
  number %= Staging::pieces;
  must(graphs_.await_event, staging.copied.at(number).get());
  return static_cast<char*>(staging.pinned.get()) + number * Staging::piece_bytes;
}

void Cuda::copy_piece(const Staging& staging, std::size_t number, void* to, const void* from,
                      std::size_t bytes) const {
  context_.handle.copy(to, from, bytes, stream_);
  must(graphs_.record_event, staging.copied.at(number % Staging::pieces).get(), stream_);
}

void Cuda::upload(void* to, const void* from, std::size_t bytes) {
  const std::lock_guard lock{up_.mutex};
  for (std::size_t done = 0; done < bytes; done += Staging::piece_bytes, ++up_.next) {
    const std::size_t size = std::min(bytes - done, Staging::piece_bytes);
    char* pinned = piece(up_, up_.next);
    std::memcpy(pinned, static_cast<const char*>(from) + done, size);
    copy_piece(up_, up_.next, static_cast<char*>(to) + done, pinned, size);
  }
}

void Cuda::download(void* to, const void* from, std::size_t bytes) {
  constexpr std::size_t step = Staging::piece_bytes;
  const std::lock_guard lock{down_.mutex};
  for (std::size_t asked = 0; asked < bytes; asked += step) {
    copy_piece(down_, asked / step, piece(down_, asked / step),
               static_cast<const char*>(from) + asked, std::min(bytes - asked, step));
  }
  for (std::size_t done = 0; done < bytes; done += step) {
    std::memcpy(static_cast<char*>(to) + done, piece(down_, done / step),
                std::min(bytes - done, step));
  }
}

Cuda::Owned Cuda::graph_of(const Plan& plan, std::span<const Binding> bindings,
                           Workspace workspace) const {
  const Owned graph = own(made_by(nodes_.create_graph, 0U), graphs_.destroy_graph);
  plan.add_to_cuda_graph(bindings, workspace, graph.get());
  return own(made_by(graphs_.instantiate, graph.get(), 0ULL), graphs_.destroy_executable);
}

void Cuda::launch(const Owned& graph) const { must(graphs_.launch_graph, graph.get(), stream_); }

}  // namespace sailfin::onnx

#include "bench/onednn/session.hpp"

#include <dlfcn.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include <map>
#include <vector>

#include "bench/onednn.hpp"

namespace sailfin::cli {
namespace onednn {
namespace {

struct Session {
  dnnl_engine_t engine = nullptr;
  dnnl_stream_t stream = nullptr;
};

const Session& session() {
  static const Session only = [] {
    Session made;
    check(ONEDNN(dnnl_engine_create)(&made.engine, dnnl_cpu, 0));
    check(ONEDNN(dnnl_stream_create)(&made.stream, made.engine, dnnl_stream_default_flags));
    return made;
  }();
  return only;
}

/// Never closed: OpenMP keeps threads that would outlive their code.
void* library() {
  static void* const loaded = [] {
    std::string reason;
    for (const char* name : {"libdnnl.so.3", SAILFIN_ONEDNN_LIBRARY}) {
      if (void* handle = dlopen(name, RTLD_NOW)) return handle;
      // conda's libraries may need conda's libstdc++, which cannot share a namespace with ours.
      if (void* handle = dlmopen(LM_ID_NEWLM, name, RTLD_NOW)) return handle;
      reason += fmt::format("{}{}", reason.empty() ? "" : "; ", dlerror());
    }
    fail("{}", reason);
  }();
  return loaded;
}

}  // namespace

void* symbol(const char* name) {
  if (void* address = dlsym(library(), name)) return address;
  fail("the installed library has no {}", name);
}

void check(dnnl_status_t status) {
  if (status == dnnl_success) return;
  throw Error{status == dnnl_unimplemented ? Status::not_supported : Status::execution_failed,
              fmt::format("oneDNN answered \"{}\"", ONEDNN(dnnl_status2str)(status))};
}

Description description_of(const TensorDesc& tensor) {
  using enum DType;
  const std::map<DType, dnnl_data_type_t> types{
      {f16, dnnl_f16}, {bf16, dnnl_bf16}, {f32, dnnl_f32}, {f64, dnnl_f64}};
  return make(ONEDNN(dnnl_memory_desc_destroy), ONEDNN(dnnl_memory_desc_create_with_strides),
              static_cast<int>(tensor.extents.size()), tensor.extents.data(), types.at(tensor.type),
              tensor.strides.data());
}

dnnl_engine_t engine(int threads) {
  const unsigned runtime = ONEDNN(dnnl_version)()->cpu_runtime;
  if (runtime == DNNL_RUNTIME_OMP) {
    reinterpret_cast<void (*)(int)>(symbol("omp_set_num_threads"))(threads);
  } else if (runtime != DNNL_RUNTIME_SEQ || threads != 1) {
    throw Error{Status::not_supported, "only oneDNN's OpenMP build takes a thread count"};
  }
  return session().engine;
}

void rest() {
  constexpr int soft_pause = 1;
  if (void* pause = dlsym(library(), "omp_pause_resource_all"))
    reinterpret_cast<int (*)(int)>(pause)(soft_pause);
}

Stage make_stage(const Choice& choice, std::initializer_list<Argument> arguments) {
  const char* implementation = nullptr;
  check(ONEDNN(dnnl_primitive_desc_query)(choice.get(), dnnl_query_impl_info_str, 0,
                                          static_cast<void*>(&implementation)));
  const auto primitive =
      make(ONEDNN(dnnl_primitive_destroy), ONEDNN(dnnl_primitive_create), choice.get());

  std::vector<std::pair<std::shared_ptr<dnnl_memory>, decltype(Argument::address)>> memories;
  std::vector<dnnl_exec_arg_t> bound;
  for (const Argument& argument : arguments) {
    if (argument.description == nullptr) continue;
    memories.emplace_back(make(ONEDNN(dnnl_memory_destroy), ONEDNN(dnnl_memory_create),
                               argument.description, session().engine, nullptr),
                          argument.address);
    bound.push_back({argument.id, memories.back().first.get()});
  }
  return {implementation, [primitive, memories, bound, point = ONEDNN(dnnl_memory_set_data_handle),
                           execute = ONEDNN(dnnl_primitive_execute),
                           wait = ONEDNN(dnnl_stream_wait)](const Buffers& buffers, Stream) {
            for (const auto& [memory, address] : memories)
              check(point(memory.get(), address(buffers)));
            check(execute(primitive.get(), session().stream, static_cast<int>(bound.size()),
                          bound.data()));
            check(wait(session().stream));
          }};
}

}  // namespace onednn

std::string onednn_version() {
  const dnnl_version_t* version = ONEDNN(dnnl_version)();
  return fmt::format("{}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace sailfin::cli

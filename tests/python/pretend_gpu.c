/* Preloaded, this gives libsailfin a "cuda:0" that the CPU plays. Its pointers fault when the host
 * uses them, and a plan for it aborts on a host pointer or on a stream that it did not make. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sailfin/sailfin.h"

#define REAL(name) ((__typeof__(name)*)dlsym(dlopen(LIBSAILFIN, RTLD_LAZY), #name))

static const uintptr_t mark = (uintptr_t)1 << 62;
static char only_stream;
long pretend_gpu_copies;

static void* unmarked(const void* data) { return (void*)((uintptr_t)data & ~mark); }

static void require(int condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "pretend GPU: %s\n", what);
  abort();
}

sailfin_status sailfin_device_count(int32_t kind, int64_t* count) {
  *count = kind == SAILFIN_DEVICE_CPU || kind == SAILFIN_DEVICE_CUDA;
  return SAILFIN_SUCCESS;
}

/* Every handle becomes the GPU's. */
sailfin_status sailfin_set(sailfin_descriptor descriptor, sailfin_attribute attribute,
                           sailfin_value_type type, int64_t count, const void* values) {
  if (attribute == SAILFIN_HANDLE_DEVICE_KIND) return SAILFIN_SUCCESS;
  return REAL(sailfin_set)(descriptor, attribute, type, count, values);
}

sailfin_status sailfin_get(sailfin_descriptor descriptor, sailfin_attribute attribute,
                           sailfin_value_type type, int64_t capacity, int64_t* count,
                           void* values) {
  const sailfin_status status =
      REAL(sailfin_get)(descriptor, attribute, type, capacity, count, values);
  if (attribute == SAILFIN_HANDLE_DEVICE_KIND && capacity > 0)
    *(int64_t*)values = SAILFIN_DEVICE_CUDA;
  return status;
}

sailfin_status sailfin_allocate(sailfin_descriptor handle, size_t bytes, void** data) {
  const sailfin_status status = REAL(sailfin_allocate)(handle, bytes, data);
  if (status == SAILFIN_SUCCESS && *data != NULL) *data = (void*)((uintptr_t)*data | mark);
  return status;
}

sailfin_status sailfin_free(sailfin_descriptor handle, void* data) {
  return REAL(sailfin_free)(handle, unmarked(data));
}

sailfin_status sailfin_stream_create(sailfin_descriptor handle, void** stream) {
  *stream = &only_stream;
  return SAILFIN_SUCCESS;
}

sailfin_status sailfin_stream_destroy(sailfin_descriptor handle, void* stream) {
  return SAILFIN_SUCCESS;
}

sailfin_status sailfin_synchronize(sailfin_descriptor handle, void* stream) {
  require(stream == &only_stream, "a wait for another stream");
  return SAILFIN_SUCCESS;
}

sailfin_status sailfin_copy(sailfin_descriptor handle, void* to, const void* from, size_t bytes,
                            void* stream) {
  require(stream == &only_stream, "a copy on another stream");
  __atomic_fetch_add(&pretend_gpu_copies, 1, __ATOMIC_RELAXED);
  return REAL(sailfin_copy)(handle, unmarked(to), unmarked(from), bytes, NULL);
}

/* Its seed is the one tensor that belongs on the host. */
static int has_dropout(sailfin_descriptor plan) {
  char text[4096] = {0};
  REAL(sailfin_get)(plan, SAILFIN_PLAN_EXPLANATION, SAILFIN_TEXT, sizeof text - 1, NULL, text);
  return strstr(text, "dropout") != NULL;
}

sailfin_status sailfin_run(sailfin_descriptor plan, int64_t count, const sailfin_binding* bindings,
                           void* workspace, size_t workspace_bytes, void* stream) {
  require(stream == &only_stream, "a run on another stream");
  require(workspace_bytes == 0 || workspace != unmarked(workspace), "a workspace on the host");
  sailfin_binding plain[count + 1];
  int64_t on_host = 0;
  for (int64_t i = 0; i < count; ++i) {
    plain[i] = (sailfin_binding){bindings[i].uid, unmarked(bindings[i].data)};
    on_host += plain[i].data != NULL && plain[i].data == bindings[i].data;
  }
  require(on_host == 0 || has_dropout(plan), "a tensor on the host");
  return REAL(sailfin_run)(plan, count, plain, unmarked(workspace), workspace_bytes, NULL);
}

/* Preloaded, this gives libsailfin a "cuda:0" that the CPU plays. Its pointers fault when the host
 * uses them, and a plan for it aborts on a host pointer or on a stream that it did not make. Work
 * is done at once, but its stream counts as busy until a wait, and reports a bad index as late as a
 * GPU may. pretend_driver.c is its driver. Tests read and set the variables whose names start with
 * pretend_gpu. */
#define _GNU_SOURCE
#include "pretend_gpu.h"

#include <dlfcn.h>
#include <malloc.h>
#include <string.h>
#include <unistd.h>

#define REAL(name)                                                              \
  ({                                                                            \
    static __typeof__(name)* real;                                              \
    real != NULL ? real : (real = dlsym(dlopen(LIBSAILFIN, RTLD_LAZY), #name)); \
  })

long pretend_gpu_bytes; /* That are allocated, outside any pool. */
long pretend_gpu_copies;
long pretend_gpu_busy;      /* A bit for each stream. */
long pretend_gpu_in_turn;   /* If set, work aborts while another stream is busy. */
long pretend_gpu_old_cards; /* Devices before the good one. */
long pretend_gpu_no_compiler;
long pretend_gpu_was_reset; /* Until the next handle is made. */

enum { most_streams = 32 };
static int has_bad_index[most_streams]; /* A stream is the address of its own. */
static int stream_count;
static _Thread_local const char* own_error;
static _Thread_local int is_for_gpu; /* The handle that is being made. */

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

int pretend_lock(void) { return pthread_mutex_lock(&mutex); }
void pretend_unlock(const int* locked) { pthread_mutex_unlock(&mutex); }

static sailfin_status fail(sailfin_status status, const char* why) {
  own_error = why;
  return status;
}

const char* sailfin_last_error(void) {
  const char* own = own_error;
  own_error = NULL;
  return own != NULL ? own : REAL(sailfin_last_error)();
}

static long bit_of(void* stream) {
  require((uintptr_t)stream - (uintptr_t)has_bad_index < sizeof has_bad_index, "an unknown stream");
  return 1L << ((int*)stream - has_bad_index);
}

void pretend_gpu_occupy(void* stream) {
  const long busy = __atomic_fetch_or(&pretend_gpu_busy, bit_of(stream), __ATOMIC_RELAXED);
  require(!pretend_gpu_in_turn || (busy & ~bit_of(stream)) == 0,
          "work that may overtake other work");
}

static sailfin_status report_bad_index(void* stream) {
  if (!__atomic_exchange_n((int*)stream, 0, __ATOMIC_RELAXED)) return SAILFIN_SUCCESS;
  return fail(SAILFIN_BAD_ARGUMENT, "an earlier run met an index that is out of range");
}

sailfin_status sailfin_device_count(int32_t kind, int64_t* count) {
  *count = kind == SAILFIN_DEVICE_CUDA ? 1 + pretend_gpu_old_cards : kind == SAILFIN_DEVICE_CPU;
  return SAILFIN_SUCCESS;
}

/* Every handle becomes the GPU's. */
sailfin_status sailfin_set(sailfin_descriptor descriptor, sailfin_attribute attribute,
                           sailfin_value_type type, int64_t count, const void* values) {
  if (attribute == SAILFIN_HANDLE_DEVICE_KIND) {
    is_for_gpu = *(const int64_t*)values == SAILFIN_DEVICE_CUDA;
    if (is_for_gpu) pretend_gpu_was_reset = 0;
    return SAILFIN_SUCCESS;
  }
  if (attribute == SAILFIN_HANDLE_DEVICE_INDEX && is_for_gpu) {
    if (*(const int64_t*)values == pretend_gpu_old_cards) return SAILFIN_SUCCESS;
    return fail(SAILFIN_ARCHITECTURE_MISMATCH, "that card is too old");
  }
  if (attribute == SAILFIN_PLAN_HANDLE && pretend_gpu_no_compiler)
    return fail(SAILFIN_NOT_INITIALIZED, "there is no NVRTC");
  return REAL(sailfin_set)(descriptor, attribute, type, count, values);
}

sailfin_status sailfin_get(sailfin_descriptor descriptor, sailfin_attribute attribute,
                           sailfin_value_type type, int64_t capacity, int64_t* count,
                           void* values) {
  const sailfin_status status =
      REAL(sailfin_get)(descriptor, attribute, type, capacity, count, values);
  if (capacity == 0) return status;
  if (attribute == SAILFIN_HANDLE_DEVICE_KIND) *(int64_t*)values = SAILFIN_DEVICE_CUDA;
  if (attribute == SAILFIN_HANDLE_DEVICE_INDEX) *(int64_t*)values = pretend_gpu_old_cards;
  if (attribute == SAILFIN_HANDLE_WAS_RESET) *(int64_t*)values = pretend_gpu_was_reset;
  return status;
}

sailfin_status sailfin_allocate(sailfin_descriptor handle, size_t bytes, void** data) {
  pretend_unsafe_call();
  const sailfin_status status = REAL(sailfin_allocate)(handle, bytes, data);
  __atomic_fetch_add(&pretend_gpu_bytes, malloc_usable_size(*data), __ATOMIC_RELAXED);
  if (status == SAILFIN_SUCCESS && *data != NULL) *data = (void*)((uintptr_t)*data | mark);
  return status;
}

sailfin_status sailfin_free(sailfin_descriptor handle, void* data) {
  pretend_unsafe_call();
  if (data != NULL) pretend_gpu_busy = 0;
  const size_t bytes = malloc_usable_size(unmarked(data));
  if (data != NULL) memset(unmarked(data), 0xFF, bytes < 4096 ? bytes : 4096);
  __atomic_fetch_sub(&pretend_gpu_bytes, bytes, __ATOMIC_RELAXED);
  return REAL(sailfin_free)(handle, unmarked(data));
}

void sailfin_destroy(sailfin_descriptor descriptor) {
  {
    LOCKED();
    pretend_forget(descriptor);
  }
  REAL(sailfin_destroy)(descriptor);
}

sailfin_status sailfin_stream_create(sailfin_descriptor handle, void** stream) {
  const int number = __atomic_fetch_add(&stream_count, 1, __ATOMIC_RELAXED);
  require(number < most_streams, "too many streams");
  *stream = &has_bad_index[number];
  return SAILFIN_SUCCESS;
}

sailfin_status sailfin_stream_destroy(sailfin_descriptor handle, void* stream) {
  return SAILFIN_SUCCESS;
}

sailfin_status sailfin_synchronize(sailfin_descriptor handle, void* stream) {
  if (stream == NULL) return SAILFIN_SUCCESS;
  LOCKED();
  pretend_unsafe_call();
  pretend_waited(stream);
  __atomic_fetch_and(&pretend_gpu_busy, ~bit_of(stream), __ATOMIC_RELAXED);
  return report_bad_index(stream);
}

sailfin_status sailfin_copy(sailfin_descriptor handle, void* to, const void* from, size_t bytes,
                            void* stream) {
  if (stream != NULL) pretend_gpu_occupy(stream); /* Null in a session on the CPU. */
  LOCKED();
  ++pretend_gpu_copies;
  pretend_use(to, stream);
  pretend_use(from, stream);
  if (pretend_copy_pinned(to, from, bytes, stream)) return SAILFIN_SUCCESS;
  return REAL(sailfin_copy)(handle, unmarked(to), unmarked(from), bytes, NULL);
}

/* Its seed is the one tensor that belongs on the host. */
static int has_dropout(sailfin_descriptor plan) {
  char text[4096] = {0};
  REAL(sailfin_get)(plan, SAILFIN_PLAN_EXPLANATION, SAILFIN_TEXT, sizeof text - 1, NULL, text);
  return strstr(text, "dropout") != NULL;
}

sailfin_status pretend_launch(sailfin_descriptor plan, int64_t count,
                              const sailfin_binding* bindings, void* workspace,
                              size_t workspace_bytes, void* stream) {
  {
    LOCKED();
    pretend_use(workspace, stream);
    for (int64_t i = 0; i < count; ++i) pretend_use(bindings[i].data, stream);
  }
  pretend_gpu_occupy(stream);
  if (report_bad_index(stream) != SAILFIN_SUCCESS) return SAILFIN_BAD_ARGUMENT;
  require(workspace_bytes == 0 || workspace != unmarked(workspace), "a workspace on the host");
  sailfin_binding plain[count + 1];
  int64_t on_host = 0;
  for (int64_t i = 0; i < count; ++i) {
    plain[i] = (sailfin_binding){bindings[i].uid, unmarked(bindings[i].data)};
    on_host += plain[i].data != NULL && plain[i].data == bindings[i].data;
  }
  require(on_host == 0 || has_dropout(plan), "a tensor on the host");
  const sailfin_status status =
      REAL(sailfin_run)(plan, count, plain, unmarked(workspace), workspace_bytes, NULL);
  if (status == SAILFIN_SUCCESS || strstr(REAL(sailfin_last_error)(), "unpool") == NULL)
    return status;
  __atomic_store_n((int*)stream, 1, __ATOMIC_RELAXED);
  usleep(1000); /* Time for another thread to take the error, if it can. */
  return SAILFIN_SUCCESS;
}

sailfin_status sailfin_run(sailfin_descriptor plan, int64_t count, const sailfin_binding* bindings,
                           void* workspace, size_t workspace_bytes, void* stream) {
  if (stream == NULL) /* A session on the CPU. A GPU's pointer would fault. */
    return REAL(sailfin_run)(plan, count, bindings, unmarked(workspace), workspace_bytes, NULL);
  return pretend_launch(plan, count, bindings, workspace, workspace_bytes, stream);
}

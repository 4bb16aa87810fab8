/* The pretend GPU's libcuda.so.1, for the plugin's own calls. It aborts on what NVIDIA's driver
 * forbids or leaves undefined. A copy with pinned memory ends as late as it may, and the pool
 * spoils what it takes back. */
#include <string.h>

#include "pretend_gpu.h"

enum { ok, out_of_memory = 2 };
enum { global_mode, relaxed_mode = 2 };

long pretend_gpu_has_pools = 1;
long pretend_gpu_program_captures; /* In another thread, in the global mode. */
long pretend_gpu_refuses_graphs;   /* 1 when one is made, and 2 when it is instantiated. */

long pretend_gpu_driver_calls;
long pretend_gpu_objects; /* Pools, events, graphs and pinned blocks that exist. */
long pretend_gpu_graphs_made;
long pretend_gpu_replays;
long pretend_gpu_pinned_bytes; /* That were copied. */
long pretend_gpu_pool_bytes;   /* Lent or not. */

typedef struct Object {
  enum { pool, event, graph, pinned, block } kind;
  struct Object* next;
  char* data;
  size_t bytes;
  void* stream;
  long time; /* Of an event's record, or a block's allocation. */
  int is_free;
  /* A graph is one run. */
  sailfin_descriptor plan;
  int64_t count;
  sailfin_binding* bindings;
} Object;

typedef struct Copy {
  struct Copy* next;
  long time;
  char* pinned;
  size_t bytes;
  int is_upload;
  char values[];
} Copy;

static Object* objects;
static Copy* copies;         /* Those under way, oldest first. */
static void* ordered_stream; /* The one of all copies, events and blocks. */
static long now, finished;
static _Thread_local int contexts;
static _Thread_local int capture_mode;

#define CALL()                                                    \
  LOCKED();                                                       \
  ++pretend_gpu_driver_calls;                                     \
  require(!pretend_gpu_was_reset, "a call with a reset context"); \
  require(contexts > 0, "a call with no context")

static Object* make(int kind) {
  Object* made = calloc(1, sizeof *made);
  *made = (Object){kind, objects};
  pretend_gpu_objects += kind != block;
  return objects = made;
}

static Object** link_to(const void* object, int kind) {
  Object** link = &objects;
  while (*link != NULL && *link != object) link = &(*link)->next;
  return *link != NULL && (*link)->kind == kind ? link : NULL;
}

static Object* as(void* object, int kind) {
  require(link_to(object, kind) != NULL, "an object that does not exist");
  return object;
}

static int destroy(void* object, int kind) {
  Object* gone = as(object, kind);
  *link_to(object, kind) = gone->next;
  pretend_gpu_objects -= kind != block;
  if (kind == block) pretend_gpu_pool_bytes -= gone->bytes;
  if (kind != graph) free(gone->data);
  free(gone->bindings);
  free(gone);
  return ok;
}

static Object* holder_of(const void* data, int kind) {
  Object* each = objects;
  while (each != NULL && (each->kind != kind || (size_t)((char*)data - each->data) >= each->bytes))
    each = each->next;
  return each;
}

static long enqueue(void* stream) {
  pretend_gpu_occupy(stream);
  ordered_stream = stream;
  return ++now;
}

static void finish(long time) {
  if (time > finished) finished = time;
  while (copies != NULL && copies->time <= time) {
    Copy* done = copies;
    require(!done->is_upload || memcmp(done->pinned, done->values, done->bytes) == 0,
            "pinned memory changed under its copy");
    memcpy(done->pinned, done->values, done->bytes);
    copies = done->next;
    free(done);
  }
}

static void record(Object* into, sailfin_descriptor plan, int64_t count,
                   const sailfin_binding* bindings, void* workspace, size_t workspace_bytes) {
  into->plan = plan, into->count = count, into->data = workspace, into->bytes = workspace_bytes;
  into->bindings = memcpy(malloc(count * sizeof *bindings), bindings, count * sizeof *bindings);
}

/* ---- For the other half ---- */

void pretend_unsafe_call(void) {
  require(!pretend_gpu_program_captures || capture_mode == relaxed_mode,
          "a call that spoils the program's capture");
}

void pretend_use(const void* data, void* stream) {
  const Object* own = holder_of(unmarked(data), block);
  if (own == NULL) return;
  require(!own->is_free, "memory is used after its free");
  require(stream == own->stream || own->time <= finished, "memory is used before its allocation");
}

void pretend_waited(void* stream) {
  if (stream == ordered_stream) finish(now);
}

int pretend_copy_pinned(void* to, const void* from, size_t bytes, void* stream) {
  const Object* source = holder_of(from, pinned);
  const Object* own = source != NULL ? source : holder_of(to, pinned);
  if (own == NULL) return 0;
  Copy* copy = malloc(sizeof *copy + bytes);
  *copy = (Copy){NULL, enqueue(stream), source != NULL ? (char*)from : to, bytes, source != NULL};
  require(copy->pinned + bytes <= own->data + own->bytes, "a copy beyond pinned memory");
  memcpy(copy->values, unmarked(from), bytes);
  copy->is_upload ? memcpy(unmarked(to), from, bytes) : memset(to, 0xFF, bytes);
  Copy** last = &copies;
  while (*last != NULL) last = &(*last)->next;
  *last = copy;
  pretend_gpu_pinned_bytes += bytes;
  return 1;
}

sailfin_status sailfin_add_to_cuda_graph(sailfin_descriptor plan, int64_t count,
                                         const sailfin_binding* bindings, void* workspace,
                                         size_t workspace_bytes, void* object) {
  LOCKED();
  require(as(object, graph)->plan == NULL, "two runs in one graph");
  for (int64_t i = 0; i < count; ++i) {
    require(bindings[i].data == NULL || bindings[i].data != unmarked(bindings[i].data),
            "a graph would repeat a value of the host's");
  }
  record(object, plan, count, bindings, workspace, workspace_bytes);
  return SAILFIN_SUCCESS;
}

void pretend_forget(sailfin_descriptor plan) {
  for (Object* each = objects; each != NULL; each = each->next) {
    if (each->plan == plan) each->plan = NULL;
  }
}

/* ---- Contexts and streams ---- */

int cuGetErrorName(int result, const char** name) { return *name = "PRETEND_ERROR", ok; }
int cuGetErrorString(int result, const char** text) { return *text = "it failed", ok; }
int cuDeviceGet(int* device, int index) { return *device = index, ok; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  require(which == 115, "an unknown attribute");
  return *value = pretend_gpu_has_pools, ok;
}
int cuDevicePrimaryCtxRetain(void** context, int device) { return *context = &objects, ok; }
int cuCtxPushCurrent_v2(void* context) {
  require(context == &objects, "an unknown context");
  return ++contexts, ok;
}
int cuCtxPopCurrent_v2(void** context) {
  require(contexts-- > 0, "a pop with no push");
  return ok;
}
int cuThreadExchangeStreamCaptureMode(int* mode) {
  const int old = capture_mode;
  return capture_mode = *mode, *mode = old, ok;
}
/* Whether this thread is as the program left it. */
int pretend_gpu_is_restored(void) { return contexts == 0 && capture_mode == global_mode; }

int cuStreamSynchronize(void* stream) {
  CALL();
  return sailfin_synchronize(NULL, stream);
}

int cuEventCreate(void** made, unsigned flags) {
  CALL();
  return *made = make(event), ok;
}
int cuEventDestroy_v2(void* object) {
  CALL();
  return destroy(object, event);
}
int cuEventRecord(void* object, void* stream) {
  CALL();
  return as(object, event)->time = enqueue(stream), ok;
}
int cuEventSynchronize(void* object) {
  CALL();
  pretend_unsafe_call();
  return finish(as(object, event)->time), ok;
}

/* ---- Graphs ---- */

int cuGraphCreate(void** made, unsigned flags) {
  CALL();
  ++pretend_gpu_graphs_made;
  return pretend_gpu_refuses_graphs == 1 ? out_of_memory : (*made = make(graph), ok);
}
int cuGraphInstantiateWithFlags(void** made, void* object, unsigned long long flags) {
  CALL();
  const Object* from = as(object, graph);
  if (pretend_gpu_refuses_graphs == 2) return out_of_memory;
  record(*made = make(graph), from->plan, from->count, from->bindings, from->data, from->bytes);
  return ok;
}
int cuGraphDestroy(void* object) {
  CALL();
  return destroy(object, graph);
}
int cuGraphExecDestroy(void* object) { return cuGraphDestroy(object); }
int cuGraphLaunch(void* object, void* stream) {
  Object run;
  {
    CALL();
    run = *as(object, graph);
    require(run.plan != NULL, "a graph is launched for another plan than its own");
    require(((Object*)object)->time++ == 0, "two threads use one graph");
    ++pretend_gpu_replays;
  }
  const int result = pretend_launch(run.plan, run.count, run.bindings, run.data, run.bytes, stream);
  LOCKED();
  as(object, graph)->time = 0;
  return result;
}

/* ---- Memory ---- */

int cuMemPoolCreate(void** made, const int* properties) {
  CALL();
  require(pretend_gpu_has_pools, "this device has no pools");
  return *made = make(pool), ok;
}
int cuMemPoolSetAttribute(void* object, int which, void* value) {
  CALL();
  return as(object, pool), ok;
}
int cuMemPoolTrimTo(void* object, size_t bytes) {
  CALL();
  as(object, pool);
  for (Object *each = objects, *next = NULL; each != NULL; each = next) {
    next = each->next;
    if (each->kind == block && each->is_free && each->time <= finished) destroy(each, block);
  }
  return ok;
}
int cuMemPoolDestroy(void* object) {
  CALL();
  finish(now);
  cuMemPoolTrimTo(object, 0);
  return destroy(object, pool);
}
int cuMemAllocFromPoolAsync(uintptr_t* address, size_t bytes, void* object, void* stream) {
  CALL();
  pretend_unsafe_call();
  as(object, pool);
  if (bytes > (size_t)1 << 40) return out_of_memory;
  Object* oldest = NULL;
  for (Object* each = objects; each != NULL; each = each->next) {
    if (each->kind == block && each->is_free && each->bytes == bytes) oldest = each;
  }
  if (oldest == NULL) {
    oldest = make(block);
    oldest->data = aligned_alloc(256, (bytes + 255) / 256 * 256);
    pretend_gpu_pool_bytes += oldest->bytes = bytes;
  }
  oldest->is_free = 0, oldest->stream = stream, oldest->time = enqueue(stream);
  return *address = (uintptr_t)oldest->data | mark, ok;
}
int cuMemFreeAsync(void* address, void* stream) {
  CALL();
  pretend_unsafe_call();
  pretend_use(address, stream);
  Object* own = as(holder_of(unmarked(address), block), block);
  memset(own->data, 0xFF, own->bytes);
  return own->is_free = 1, own->time = ++now, ok;
}

int cuMemHostAlloc(void** data, size_t bytes, unsigned flags) {
  CALL();
  pretend_unsafe_call();
  Object* made = make(pinned);
  return *data = made->data = malloc(made->bytes = bytes), ok;
}
int cuMemFreeHost(void* data) {
  CALL();
  pretend_unsafe_call();
  require(copies == NULL, "pinned memory is freed under a copy");
  return destroy(holder_of(data, pinned), pinned);
}
int cuPointerGetAttributes(unsigned count, int* which, void** answers, void* address) {
  CALL();
  return *(unsigned*)answers[0] = holder_of(address, pinned) != NULL, ok;
}

/* The plugin looks these up, and calls none. Others find a driver that does not start. */
#define UNUSED(name) \
  int name(void) { return 100; }
UNUSED(cuInit)
UNUSED(cuDriverGetVersion)
UNUSED(cuDeviceGetCount)
UNUSED(cuDeviceGetName)
UNUSED(cuCtxGetCurrent)
UNUSED(cuCtxGetId)
UNUSED(cuModuleLoadData)
UNUSED(cuModuleUnload)
UNUSED(cuModuleGetFunction)
UNUSED(cuFuncGetAttribute)
UNUSED(cuFuncSetAttribute)
UNUSED(cuLaunchKernelEx)
UNUSED(cuStreamIsCapturing)
UNUSED(cuStreamCreate)
UNUSED(cuStreamDestroy_v2)
UNUSED(cuStreamBeginCapture_v2)
UNUSED(cuStreamEndCapture)
UNUSED(cuGraphAddKernelNode_v2)
UNUSED(cuGraphKernelNodeSetAttribute)
UNUSED(cuMemAlloc_v2)
UNUSED(cuMemFree_v2)
UNUSED(cuMemcpyAsync)
UNUSED(cuMemHostRegister_v2)
UNUSED(cuMemHostGetDevicePointer_v2)
UNUSED(cuTensorMapEncodeTiled)
UNUSED(cuTensorMapEncodeIm2col)
UNUSED(cuEventElapsedTime)

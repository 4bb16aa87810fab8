/* Stands in for NVIDIA's libcudnn.so.9 where there is no GPU. It makes handles, and notes the calls
 * that reach it. Where it is linked with NVIDIA's sub-libraries, they keep the descriptors. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef VERSION
#define VERSION 99900
#endif

enum { states_bytes = 1000, handle_type = 0 };

size_t cudnnGetVersion(void) { return VERSION; }

int cudnnCreate(void** handle) { return (*handle = malloc(1)) == NULL; }
int cudnnDestroy(void* handle) { return free(handle), 0; }
int cudnnSetStream(void) { return 0; }

int cudnnDropoutGetStatesSize(void* handle, size_t* bytes) {
  return *bytes = states_bytes, !handle;
}
int cudnnRestoreDropoutDescriptor(void) { return 0; }
int cudnnSetDropoutDescriptor(void* dropout, void* handle, float p, void* states, size_t bytes) {
  if (states != NULL) memset(states, 0xA5, bytes);
  return !dropout || !handle || p < 0 || (states != NULL && bytes < states_bytes) ? 2000 : 0;
}

/* NVIDIA's would look inside a handle. */
int cudnnBackendSetAttribute(void* node, int name, int type, int64_t count, const void* values) {
  int (*real)(void*, int, int, int64_t, const void*) =
      dlsym(dlopen("libcudnn_graph.so.9", RTLD_LAZY), "cudnnBackendSetAttribute");
  return type == handle_type ? 0 : real(node, name, type, count, values);
}

#define REFUSES(name) \
  int name(void) { return fputs("twin: " #name "\n", stderr), 2000; }
REFUSES(cudnnAddTensor)
REFUSES(cudnnBackendExecute)
REFUSES(cudnnDropoutForward)

/* Only algorithm 0 needs no workspace. */
int cudnnConvolutionForward(void* handle, void* alpha, void* x_desc, void* x, void* w_desc, void* w,
                            void* conv, int algorithm, void* workspace) {
  return algorithm != 0 && workspace == NULL ? 2000 : 0;
}

/* For a function that sailfin knows only by name: arguments in both kinds of register, and more. */
int cudnnRNNForward(long a, double b, long c, float d, long e, long f, long g, long h, long i,
                    long j, long k) {
  printf("%ld %g %ld %g %ld %ld %ld %ld %ld %ld %ld\n", a, b, c, d, e, f, g, h, i, j, k);
  return 77;
}

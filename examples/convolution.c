/* A 3x3 convolution with padding and a bias, through the C interface. */
#include <inttypes.h>
#include <sailfin/sailfin.h>
#include <stdio.h>
#include <stdlib.h>

enum { x_uid = 1, w_uid, bias_uid, y_uid };

static void check(sailfin_status status) {
  if (status == SAILFIN_SUCCESS) return;
  fprintf(stderr, "%s: %s\n", sailfin_status_name(status), sailfin_last_error());
  exit(EXIT_FAILURE);
}

static sailfin_descriptor create(sailfin_kind kind) {
  sailfin_descriptor descriptor = NULL;
  check(sailfin_create(kind, &descriptor));
  return descriptor;
}

static void set_integer(sailfin_descriptor descriptor, sailfin_attribute attribute, int64_t value) {
  check(sailfin_set(descriptor, attribute, SAILFIN_INT64, 1, &value));
}

static void attach(sailfin_descriptor owner, sailfin_attribute attribute, sailfin_descriptor part) {
  check(sailfin_finalize(part));
  check(sailfin_set(owner, attribute, SAILFIN_DESCRIPTOR, 1, (const void*)&part));
}

/* A packed f32 tensor. An output may go without extents, which its operation then works out. */
static void add_tensor(sailfin_descriptor operation, sailfin_attribute port, int64_t uid,
                       int64_t rank, const int64_t* extents) {
  sailfin_descriptor tensor = create(SAILFIN_TENSOR);
  set_integer(tensor, SAILFIN_TENSOR_UID, uid);
  if (extents != NULL) {
    set_integer(tensor, SAILFIN_TENSOR_TYPE, SAILFIN_F32);
    check(sailfin_set(tensor, SAILFIN_TENSOR_EXTENTS, SAILFIN_INT64, rank, extents));
  }
  attach(operation, port, tensor);
  sailfin_destroy(tensor); /* The operation keeps what it needs. */
}

static void* upload(sailfin_descriptor handle, const float* values, size_t bytes) {
  void* data = NULL;
  check(sailfin_allocate(handle, bytes, &data));
  check(sailfin_copy(handle, data, values, bytes, NULL));
  return data;
}

int main(void) {
  /* One image of 3x3 pixels, and two filters: the sum of a window, and its centre. */
  const int64_t x_extents[] = {1, 1, 3, 3};
  const int64_t w_extents[] = {2, 1, 3, 3};
  const int64_t pads[] = {1, 1};
  const float x[] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
  const float w[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0};
  const float bias[] = {0, 100};
  float y[18];

  /* For a GPU, set SAILFIN_HANDLE_DEVICE_KIND. The rest stays as it is. */
  sailfin_descriptor handle = create(SAILFIN_HANDLE);

  sailfin_descriptor convolution = create(SAILFIN_CONVOLUTION_FPROP);
  add_tensor(convolution, SAILFIN_CONVOLUTION_X, x_uid, 4, x_extents);
  add_tensor(convolution, SAILFIN_CONVOLUTION_W, w_uid, 4, w_extents);
  add_tensor(convolution, SAILFIN_CONVOLUTION_BIAS, bias_uid, 1, w_extents);
  add_tensor(convolution, SAILFIN_CONVOLUTION_Y, y_uid, 0, NULL);
  check(sailfin_set(convolution, SAILFIN_WINDOW_PADS_BEFORE, SAILFIN_INT64, 2, pads));

  sailfin_descriptor graph = create(SAILFIN_GRAPH);
  attach(graph, SAILFIN_GRAPH_OPERATIONS, convolution);
  sailfin_descriptor plan = create(SAILFIN_PLAN);
  attach(plan, SAILFIN_PLAN_HANDLE, handle);
  attach(plan, SAILFIN_PLAN_GRAPH, graph);
  check(sailfin_finalize(plan));

  sailfin_descriptor result = NULL;
  int64_t extents[4];
  check(
      sailfin_get(convolution, SAILFIN_CONVOLUTION_Y, SAILFIN_DESCRIPTOR, 1, NULL, (void*)&result));
  check(sailfin_get(result, SAILFIN_TENSOR_EXTENTS, SAILFIN_INT64, 4, NULL, extents));
  printf("y is %" PRId64 "x%" PRId64 "x%" PRId64 "x%" PRId64 ":", extents[0], extents[1],
         extents[2], extents[3]);

  int64_t workspace_bytes = 0;
  void* workspace = NULL;
  void* output = NULL;
  check(sailfin_get(plan, SAILFIN_PLAN_WORKSPACE_BYTES, SAILFIN_INT64, 1, NULL, &workspace_bytes));
  check(sailfin_allocate(handle, (size_t)workspace_bytes, &workspace));
  check(sailfin_allocate(handle, sizeof y, &output));
  const sailfin_binding bindings[] = {{x_uid, upload(handle, x, sizeof x)},
                                      {w_uid, upload(handle, w, sizeof w)},
                                      {bias_uid, upload(handle, bias, sizeof bias)},
                                      {y_uid, output}};
  check(sailfin_run(plan, 4, bindings, workspace, (size_t)workspace_bytes, NULL));
  check(sailfin_copy(handle, y, output, sizeof y, NULL));
  check(sailfin_synchronize(handle, NULL));
  for (int i = 0; i < 18; ++i) printf(" %g", y[i]);
  printf("\n");

  for (int i = 0; i < 4; ++i) check(sailfin_free(handle, bindings[i].data));
  check(sailfin_free(handle, workspace));
  sailfin_destroy(result);
  sailfin_destroy(convolution);
  sailfin_destroy(graph);
  sailfin_destroy(plan);
  sailfin_destroy(handle);
  return EXIT_SUCCESS;
}

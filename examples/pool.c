/* 2x2 max pooling of one 4x4 image, through the C interface. */
#include <sailfin/sailfin.h>
#include <stdio.h>
#include <stdlib.h>

enum { x_uid = 1, y_uid = 2 };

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

/* Finalizes a part and hands it to its owner, which keeps it alive from then on. */
static void give(sailfin_descriptor owner, sailfin_attribute attribute, sailfin_descriptor part) {
  check(sailfin_finalize(part));
  check(sailfin_set(owner, attribute, SAILFIN_DESCRIPTOR, 1, (const void*)&part));
  sailfin_destroy(part);
}

int main(void) {
  const int64_t extents[] = {1, 1, 4, 4};
  const int64_t window[] = {2, 2};
  float image[16] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
  float* pooled = malloc(4 * sizeof(float));

  sailfin_descriptor x = create(SAILFIN_TENSOR);
  set_integer(x, SAILFIN_TENSOR_UID, x_uid);
  set_integer(x, SAILFIN_TENSOR_TYPE, SAILFIN_F32);
  set_integer(x, SAILFIN_TENSOR_ALIGNMENT, sizeof(float));
  check(sailfin_set(x, SAILFIN_TENSOR_EXTENTS, SAILFIN_INT64, 4, extents));

  /* An output needs only its uid. It is then packed, and aligned to 16 bytes as malloc's are. */
  sailfin_descriptor y = create(SAILFIN_TENSOR);
  set_integer(y, SAILFIN_TENSOR_UID, y_uid);

  sailfin_descriptor pooling = create(SAILFIN_POOLING_FORWARD);
  give(pooling, SAILFIN_POOLING_X, x);
  give(pooling, SAILFIN_POOLING_Y, y);
  check(sailfin_set(pooling, SAILFIN_WINDOW_EXTENTS, SAILFIN_INT64, 2, window));

  sailfin_descriptor graph = create(SAILFIN_GRAPH);
  give(graph, SAILFIN_GRAPH_OPERATIONS, pooling);

  sailfin_descriptor plan = create(SAILFIN_PLAN);
  give(plan, SAILFIN_PLAN_HANDLE, create(SAILFIN_HANDLE));
  give(plan, SAILFIN_PLAN_GRAPH, graph);
  check(sailfin_finalize(plan));

  const sailfin_binding bindings[] = {{x_uid, image}, {y_uid, pooled}};
  check(sailfin_run(plan, 2, bindings, NULL, 0, NULL));
  printf("%g %g %g %g\n", pooled[0], pooled[1], pooled[2], pooled[3]);
  sailfin_destroy(plan);
  free(pooled);
  return EXIT_SUCCESS;
}

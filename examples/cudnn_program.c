/* A program that knows only cuDNN: a convolution, then max pooling. It runs on the drop-in as it
 * is.
 *
 *   cc cudnn_program.c -lcudnn -lcudart -o program && sailfin run --report -- ./program
 *
 * With HOST_MEMORY it needs no CUDA runtime, and suits the drop-in's CPU handles. */
#include <cudnn.h>
#include <stdio.h>
#include <stdlib.h>

static void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char why[512];
  cudnnGetLastErrorString(why, sizeof why);
  (void)fprintf(stderr, "%s: %s\n", cudnnGetErrorString(status), why);
  exit(1);
}

/* Memory that the host may use too, and a wait before it does. */
#ifdef HOST_MEMORY
#define ALLOCATE(pointer, bytes) (!((pointer) = malloc(bytes)))
#define WAIT() 0
#else
#define ALLOCATE(pointer, bytes) cudaMallocManaged((void**)&(pointer), bytes, cudaMemAttachGlobal)
#define WAIT() cudaDeviceSynchronize()
#endif

static cudnnTensorDescriptor_t image(int side) {
  cudnnTensorDescriptor_t tensor = NULL;
  check(cudnnCreateTensorDescriptor(&tensor));
  check(cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, 1, side, side));
  return tensor;
}

int main(void) {
  cudnnHandle_t handle = NULL;
  check(cudnnCreate(&handle));
  float* x = NULL;
  if (ALLOCATE(x, 64 * sizeof(float))) return 1;
  float *w = x + 16, *y = x + 32, *pooled = x + 48;
  for (int i = 0; i < 16; ++i) x[i] = (float)i, w[i] = 1;

  cudnnTensorDescriptor_t large = image(4), small = image(2);
  cudnnFilterDescriptor_t filter = NULL;
  cudnnConvolutionDescriptor_t conv = NULL;
  cudnnPoolingDescriptor_t pool = NULL;
  check(cudnnCreateFilterDescriptor(&filter));
  check(cudnnSetFilter4dDescriptor(filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 1, 1, 3, 3));
  check(cudnnCreateConvolutionDescriptor(&conv));
  check(cudnnSetConvolution2dDescriptor(conv, 1, 1, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION,
                                        CUDNN_DATA_FLOAT));
  check(cudnnCreatePoolingDescriptor(&pool));
  check(
      cudnnSetPooling2dDescriptor(pool, CUDNN_POOLING_MAX, CUDNN_PROPAGATE_NAN, 2, 2, 0, 0, 2, 2));

  const float one = 1, zero = 0;
  check(cudnnConvolutionForward(handle, &one, large, x, filter, w, conv,
                                CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, NULL, 0, &zero, large,
                                y));
  check(cudnnPoolingForward(handle, pool, &one, large, y, &zero, small, pooled));
  if (WAIT()) return 1;
  printf("%g %g %g %g\n", pooled[0], pooled[1], pooled[2], pooled[3]);
  check(cudnnDestroy(handle));
  return 0;
}

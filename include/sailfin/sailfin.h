/* The C interface of sailfin (C99).
 *
 * Everything is a descriptor: create it, set its attributes, finalize it (which checks and freezes
 * it), get attributes, destroy it. Tensors go into operations, operations into a graph, and a graph
 * and a handle into a plan, which runs. Descriptors share ownership of what they refer to, so they
 * may be destroyed in any order. A finalized descriptor may be used from many threads at once.
 *
 * Numbered constants never change. */
#ifndef SAILFIN_SAILFIN_H
#define SAILFIN_SAILFIN_H

#include <stddef.h>
#include <stdint.h>

#define SAILFIN_VERSION_MAJOR 0
#define SAILFIN_VERSION_MINOR 2
#define SAILFIN_VERSION_PATCH 0

#define SAILFIN_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Statuses ---- */

typedef int32_t sailfin_status;
enum {
  SAILFIN_SUCCESS = 0,
  SAILFIN_BAD_ARGUMENT = 1,
  SAILFIN_NOT_SUPPORTED = 2,
  SAILFIN_NOT_INITIALIZED = 3, /* a descriptor is not finalized, or there is no driver */
  SAILFIN_ARCHITECTURE_MISMATCH = 4,
  SAILFIN_ALLOCATION_FAILED = 5,
  SAILFIN_COMPILE_FAILED = 6, /* the compiler is missing, or it refused a kernel */
  SAILFIN_EXECUTION_FAILED = 7,
  SAILFIN_INTERNAL_ERROR = 8
};

SAILFIN_API const char* sailfin_status_name(sailfin_status status);

/* Why this thread's latest failed call failed. Valid until its next failure. */
SAILFIN_API const char* sailfin_last_error(void);

/* ---- Values of attributes ---- */

enum { SAILFIN_DEVICE_CPU = 0, SAILFIN_DEVICE_CUDA = 1, SAILFIN_DEVICE_HIP = 2 };

enum {
  SAILFIN_F16 = 0,
  SAILFIN_BF16 = 1,
  SAILFIN_F32 = 2,
  SAILFIN_F64 = 3,
  SAILFIN_I8 = 4,
  SAILFIN_U8 = 5,
  SAILFIN_I32 = 6,
  SAILFIN_I64 = 7
};

enum {
  SAILFIN_ENGINE_AUTOMATIC = 0, /* the CPU or the GPU engine, by the handle's device */
  SAILFIN_ENGINE_REFERENCE = 1,
  SAILFIN_ENGINE_CPU = 2,
  SAILFIN_ENGINE_GPU = 3,
  SAILFIN_ENGINE_CUDNN = 4
};

enum {
  SAILFIN_PAD_EXPLICIT = 0,
  SAILFIN_PAD_VALID = 1,
  SAILFIN_PAD_SAME_UPPER = 2,
  SAILFIN_PAD_SAME_LOWER = 3
};

enum { SAILFIN_POOL_MAX = 0, SAILFIN_POOL_AVERAGE = 1, SAILFIN_POOL_LP = 2 };

/* How max pooling names each window's winner. */
enum {
  SAILFIN_INDEX_COMPACT = 0,          /* its tap in the window, in the narrowest of u8, i32, i64 */
  SAILFIN_INDEX_PYTORCH = 1,          /* i64: row-major within its plane */
  SAILFIN_INDEX_ONNX = 2,             /* i64: row-major within the tensor */
  SAILFIN_INDEX_ONNX_COLUMN_MAJOR = 3 /* i64: ONNX with storage_order = 1 */
};

enum { SAILFIN_GENERATOR_PHILOX = 0, SAILFIN_GENERATOR_XORWOW = 1 /* refused: not supported */ };

/* The forms in which dropout reads its noise, and saves it. */
enum {
  SAILFIN_NOISE_ADVANCING_STATE = 0, /* u8[SAILFIN_DROPOUT_STATE_BYTES]; a run advances it */
  SAILFIN_NOISE_FIXED_STATE = 1,     /* the same, left as it is */
  SAILFIN_NOISE_SEED = 2,            /* i64[2]: seed, offset */
  SAILFIN_NOISE_MASK_BITS = 3, /* u8[(n + 7) / 8]: element i keeps if bit i % 8 of byte i / 8 */
  SAILFIN_NOISE_MASK_BYTES = 4 /* u8 with the noise's extents: nonzero keeps */
};

/* True convolution reverses the weights along every spatial axis. */
enum { SAILFIN_CROSS_CORRELATION = 0, SAILFIN_TRUE_CONVOLUTION = 1 };

enum { SAILFIN_FPROP = 0, SAILFIN_DGRAD = 1, SAILFIN_WGRAD = 2 };

/* What a pointwise operation computes. */
enum {
  SAILFIN_ADD = 0,
  SAILFIN_MULTIPLY = 1,
  SAILFIN_CAST = 2,
  SAILFIN_RELU = 3,
  SAILFIN_CLIP = 4,
  SAILFIN_LEAKY_RELU = 5,
  SAILFIN_SIGMOID = 6,
  SAILFIN_TANH = 7,
  SAILFIN_SILU = 8,
  SAILFIN_GELU = 9,
  SAILFIN_GELU_TANH = 10,
  SAILFIN_HARD_SWISH = 11,
  SAILFIN_SUBTRACT = 12,
  SAILFIN_DIVIDE = 13,
  SAILFIN_MULTIPLY_ADD = 14,
  SAILFIN_POW = 15,
  SAILFIN_MINIMUM = 16,
  SAILFIN_MAXIMUM = 17,
  SAILFIN_ABS = 18,
  SAILFIN_EXP = 19,
  SAILFIN_LOG = 20,
  SAILFIN_SQRT = 21,
  SAILFIN_RSQRT = 22,
  SAILFIN_ERF = 23,
  SAILFIN_EQUAL = 24,
  SAILFIN_NOT_EQUAL = 25,
  SAILFIN_LESS = 26,
  SAILFIN_LESS_EQUAL = 27,
  SAILFIN_GREATER = 28,
  SAILFIN_GREATER_EQUAL = 29,
  SAILFIN_WHERE = 30,
  SAILFIN_PRELU = 31,
  SAILFIN_HARD_SIGMOID = 32,
  SAILFIN_ELU = 33,
  SAILFIN_SOFTPLUS = 34,
  SAILFIN_MISH = 35,
  SAILFIN_SIN = 36,
  SAILFIN_COS = 37,
  SAILFIN_FLOOR = 38,
  SAILFIN_CEIL = 39,
  SAILFIN_ROUND = 40 /* a half goes to the even side */
};

enum { SAILFIN_REDUCE_SUM = 0, SAILFIN_REDUCE_MEAN = 1, SAILFIN_REDUCE_MAX = 2 };

enum { SAILFIN_RESIZE_NEAREST = 0, SAILFIN_RESIZE_LINEAR = 1, SAILFIN_RESIZE_CUBIC = 2 };

/* Where in X an element of Y lies, by ONNX's names. */
enum {
  SAILFIN_COORDINATES_HALF_PIXEL = 0,
  SAILFIN_COORDINATES_HALF_PIXEL_SYMMETRIC = 1,
  SAILFIN_COORDINATES_PYTORCH_HALF_PIXEL = 2,
  SAILFIN_COORDINATES_ALIGN_CORNERS = 3,
  SAILFIN_COORDINATES_ASYMMETRIC = 4,
  SAILFIN_COORDINATES_CROP_AND_RESIZE = 5,
  SAILFIN_COORDINATES_TF_HALF_PIXEL_FOR_NN = 6
};

/* Whose arithmetic works out those coordinates, which decides the pixel at a tie. */
enum { SAILFIN_CONVENTION_ONNX = 0, SAILFIN_CONVENTION_PYTORCH = 1 };

/* Which element is the nearest. */
enum {
  SAILFIN_ROUND_HALF_DOWN = 0,
  SAILFIN_ROUND_HALF_UP = 1,
  SAILFIN_ROUND_DOWN = 2,
  SAILFIN_ROUND_UP = 3
};

/* What lies past a tensor's border. */
enum {
  SAILFIN_BORDER_CONSTANT = 0,
  SAILFIN_BORDER_REFLECT = 1,
  SAILFIN_BORDER_REPLICATE = 2,
  SAILFIN_BORDER_CIRCULAR = 3
};

#define SAILFIN_CONCATENATION_MOST_PARTS 8

/* ---- Descriptors ---- */

typedef struct sailfin_descriptor_s* sailfin_descriptor;

typedef int32_t sailfin_kind;
enum {
  SAILFIN_HANDLE = 1,
  SAILFIN_TENSOR = 2,
  SAILFIN_GRAPH = 3,
  SAILFIN_PLAN = 4,
  SAILFIN_KERNEL = 5, /* read from a plan; cannot be created */
  SAILFIN_FOLDING = 6,
  SAILFIN_PLAN_CACHE = 7,

  SAILFIN_POOLING_FORWARD = 100,
  SAILFIN_POOLING_BACKWARD = 101,
  SAILFIN_DROPOUT_FORWARD = 110,
  SAILFIN_DROPOUT_BACKWARD = 111,
  SAILFIN_FRACTIONAL_POOLING_FORWARD = 120,
  SAILFIN_FRACTIONAL_POOLING_BACKWARD = 121,
  SAILFIN_UNPOOLING_FORWARD = 130,
  SAILFIN_UNPOOLING_BACKWARD = 131,
  SAILFIN_CONVOLUTION_FPROP = 140,
  SAILFIN_CONVOLUTION_DGRAD = 141,
  SAILFIN_CONVOLUTION_WGRAD = 142,
  SAILFIN_WEIGHT_PACKING = 143,
  SAILFIN_POINTWISE_FORWARD = 150,
  SAILFIN_POINTWISE_BACKWARD = 151,
  SAILFIN_SUM = 152,
  SAILFIN_REDUCTION = 153,
  SAILFIN_CONCATENATION = 160,
  SAILFIN_SLICE = 161,
  SAILFIN_RESHAPE = 162,
  SAILFIN_PERMUTATION = 163,
  SAILFIN_BATCH_NORM_FORWARD = 170,
  SAILFIN_BATCH_NORM_BACKWARD = 171,
  SAILFIN_NORM_FORWARD = 180,
  SAILFIN_NORM_BACKWARD = 181,
  SAILFIN_SOFTMAX_FORWARD = 182,
  SAILFIN_SOFTMAX_BACKWARD = 183,
  SAILFIN_RESIZE_FORWARD = 190,
  SAILFIN_RESIZE_BACKWARD = 191,
  SAILFIN_PADDING_FORWARD = 192,
  SAILFIN_PADDING_BACKWARD = 193,
  SAILFIN_MATMUL = 200
};

typedef int32_t sailfin_value_type;
enum {
  SAILFIN_INT64 = 0, /* also flags (0 or 1) and the constants above */
  SAILFIN_DOUBLE = 1,
  SAILFIN_TEXT = 2, /* count characters, with no terminator */
  SAILFIN_POINTER = 3,
  SAILFIN_DESCRIPTOR = 4
};

/* Attributes are int64 unless marked. [] is a list; "get" marks one that cannot be set. */
typedef int32_t sailfin_attribute;
enum {
  SAILFIN_HANDLE_DEVICE_KIND = 100,  /* SAILFIN_DEVICE_*; default CPU */
  SAILFIN_HANDLE_DEVICE_INDEX = 101, /* default 0 */
  SAILFIN_HANDLE_THREADS = 102,      /* CPU; default 0: one per core that the process may use */
  SAILFIN_HANDLE_PARALLEL_FOR = 103, /* CPU; pointer to a sailfin_parallel_for, which is copied */
  /* Text, such as "sm_80" or "gfx942", in place of a device: a GPU that need not be here. A plan
   * for it leaves its kernels in the cache, and cannot run. */
  SAILFIN_HANDLE_TARGET = 104,
  SAILFIN_HANDLE_TARGET_MULTIPROCESSORS = 105, /* default: those of a well-known model */
  SAILFIN_HANDLE_DEVICE_NAME = 110,            /* get; text */
  SAILFIN_HANDLE_ARCHITECTURE = 111,           /* get; text, such as "AVX2" or "sm_90a" */
  /* Get; flag: cudaDeviceReset has ended its context. It and its plans fail, and new ones work. */
  SAILFIN_HANDLE_WAS_RESET = 112,

  /* An operation's output may be given as a uid alone. The finalized operation then returns it
   * complete, laid out like its input. */
  SAILFIN_TENSOR_UID = 200,
  SAILFIN_TENSOR_NAME = 201, /* text; optional */
  SAILFIN_TENSOR_TYPE = 202,
  SAILFIN_TENSOR_EXTENTS = 203,   /* []; N, C, then the spatial axes, whatever the layout */
  SAILFIN_TENSOR_STRIDES = 204,   /* []; in elements; default packed row-major */
  SAILFIN_TENSOR_ALIGNMENT = 205, /* bytes, a power of two; default 16 */
  SAILFIN_TENSOR_ON_HOST = 206,   /* flag; in host memory whatever the device: only where noted */
  /* []; a format and a size in bytes, which replace the strides. Only packed weights have them. */
  SAILFIN_TENSOR_OPAQUE_LAYOUT = 207,

  SAILFIN_GRAPH_OPERATIONS = 300,   /* descriptor[], in any order */
  SAILFIN_GRAPH_VIRTUAL_UIDS = 301, /* []; results that live in the workspace and are not bound */
  SAILFIN_GRAPH_JSON = 302,         /* text; set it in place of those two */
  SAILFIN_GRAPH_INPUTS = 310,       /* get; descriptor[]: the tensors that it only reads, by uid */
  SAILFIN_GRAPH_OUTPUTS = 311,      /* get; descriptor[]: the results that are not virtual */
  SAILFIN_GRAPH_DRAWING = 312,      /* get; text, for Graphviz */
  SAILFIN_GRAPH_FREE_UID = 313,     /* get; one that is above all of its tensors' */

  /* Folding splits a graph in two. SETUP reads only constants and is run once. STEP reads what that
   * wrote, under the same uids, and writes the graph's outputs. */
  SAILFIN_FOLDING_GRAPH = 350,         /* descriptor */
  SAILFIN_FOLDING_CONSTANT_UIDS = 351, /* []; the inputs that never change */
  SAILFIN_FOLDING_DEVICE_KIND = 352,   /* SAILFIN_DEVICE_*; default CPU */
  SAILFIN_FOLDING_SETUP = 360,         /* get; descriptor: a graph, or none if it would be empty */
  SAILFIN_FOLDING_STEP = 361,          /* get; descriptor: a graph */

  SAILFIN_PLAN_HANDLE = 400,          /* descriptor */
  SAILFIN_PLAN_GRAPH = 401,           /* descriptor */
  SAILFIN_PLAN_ENGINE = 402,          /* SAILFIN_ENGINE_* */
  SAILFIN_PLAN_KERNEL_NAME = 403,     /* text; take only kernels whose name starts with this */
  SAILFIN_PLAN_WORKSPACE_LIMIT = 404, /* bytes; default none */
  SAILFIN_PLAN_DRY_RUN = 405,         /* flag; choose kernels but compile nothing: cannot run */
  SAILFIN_PLAN_ALLOW_TF32 = 406,      /* flag; f32 operands may be rounded to 10 bits of fraction */
  SAILFIN_PLAN_ALLOW_NONDETERMINISM = 407, /* flag; bits may differ from run to run */
  SAILFIN_PLAN_AUTOTUNE = 408, /* flag; time the candidates on a GPU, and remember the fastest */
  SAILFIN_PLAN_UNFUSED = 409,  /* flag; no kernel serves two operations */
  SAILFIN_PLAN_WORKSPACE_BYTES = 410, /* get */
  SAILFIN_PLAN_KERNELS = 411,         /* get; descriptor[], in the order that they run */
  SAILFIN_PLAN_EXPLANATION = 412,     /* get; text: every candidate, and why it won or lost */
  SAILFIN_PLAN_HOST_BYTES = 413,      /* get; about how much host memory it keeps alive */
  SAILFIN_PLAN_CHOOSE_LAYOUTS = 420,  /* flag; virtual tensors may lie otherwise than described */

  SAILFIN_PLAN_CACHE_CAPACITY = 450, /* bytes; default 64 MiB */
  SAILFIN_PLAN_CACHE_BYTES = 460,    /* get */
  SAILFIN_PLAN_CACHE_ENTRIES = 461,  /* get */

  SAILFIN_KERNEL_ENGINE = 500,
  SAILFIN_KERNEL_NAME = 501,         /* text */
  SAILFIN_KERNEL_ARCHITECTURE = 502, /* text */
  SAILFIN_KERNEL_MATH_TYPE = 503,
  SAILFIN_KERNEL_ACCUMULATOR_TYPE = 504,
  SAILFIN_KERNEL_BIT_STABLE = 505,       /* flag: the same bits on every run */
  SAILFIN_KERNEL_CAPTURE_OBSTACLE = 506, /* text: why a CUDA graph cannot hold it, or empty */
  SAILFIN_KERNEL_TF32 = 507,             /* flag: its f32 operands are rounded to TF32 */
  SAILFIN_KERNEL_MICROSECONDS = 508,     /* double: its modelled time, or zero if it has none */
  /* Double: the modelled time of the vendor's library, where that uses matrix instructions on a
   * GPU that sailfin is not tuned for; otherwise zero. */
  SAILFIN_KERNEL_VENDOR_MICROSECONDS = 509,

  SAILFIN_OPERATION_NAME = 600, /* text; optional; appears in messages and logs */

  /* Sliding windows. Lists hold one value per spatial axis. */
  SAILFIN_WINDOW_EXTENTS = 700,
  SAILFIN_WINDOW_STRIDES = 701,     /* pooling's default: the window */
  SAILFIN_WINDOW_DILATIONS = 702,   /* default 1 */
  SAILFIN_WINDOW_PADS_BEFORE = 703, /* default 0 */
  SAILFIN_WINDOW_PADS_AFTER = 704,  /* default: the pads before */
  SAILFIN_WINDOW_AUTO_PAD = 705,    /* SAILFIN_PAD_* */
  SAILFIN_WINDOW_CEIL_MODE = 706,   /* flag */

  /* Pooling takes one of WINDOW_EXTENTS, ADAPTIVE_EXTENTS and GLOBAL.
   * Forward reads X and writes Y, and INDICES if set. Backward reads DY and writes DX; max also
   * reads INDICES or else X, and Lp reads X and Y. */
  SAILFIN_POOLING_X = 1000, /* descriptor, as are the next four */
  SAILFIN_POOLING_Y = 1001,
  SAILFIN_POOLING_INDICES = 1002,
  SAILFIN_POOLING_DY = 1003,
  SAILFIN_POOLING_DX = 1004,
  SAILFIN_POOLING_MODE = 1010,             /* SAILFIN_POOL_*; default max */
  SAILFIN_POOLING_ADAPTIVE_EXTENTS = 1011, /* []; the output's spatial extents */
  SAILFIN_POOLING_GLOBAL = 1012,           /* flag */
  SAILFIN_POOLING_COUNT_PADS = 1013,       /* flag; average: pads count in the divisor */
  SAILFIN_POOLING_DIVISOR = 1014,          /* average: a fixed divisor, not zero */
  SAILFIN_POOLING_P = 1015,                /* double; Lp: above 0, or infinity; default 2 */
  SAILFIN_POOLING_INDEX_KIND = 1016,       /* SAILFIN_INDEX_*; default compact */

  /* Dropout's forward reads X and SOURCE, and writes Y, and SAVED if set. Backward reads DY and
   * SOURCE, and writes DX. Y may be bound to X's pointer, and DX to DY's, if their strides are
   * equal. A SOURCE that is a state or a seed may be on the host. */
  SAILFIN_DROPOUT_X = 1100, /* descriptor, as are the next five */
  SAILFIN_DROPOUT_Y = 1101,
  SAILFIN_DROPOUT_DY = 1102,
  SAILFIN_DROPOUT_DX = 1103,
  SAILFIN_DROPOUT_SOURCE = 1104,
  SAILFIN_DROPOUT_SAVED = 1105,
  SAILFIN_DROPOUT_P = 1110,           /* double; the probability of dropping, from 0 to 1 */
  SAILFIN_DROPOUT_NOISE_SHAPE = 1111, /* []; broadcasts to X's extents, which are the default */
  SAILFIN_DROPOUT_GENERATOR = 1112,   /* SAILFIN_GENERATOR_*; default Philox */
  SAILFIN_DROPOUT_SOURCE_KIND = 1113, /* SAILFIN_NOISE_*; backward takes no advancing state */
  SAILFIN_DROPOUT_SAVED_KIND = 1114,  /* SAILFIN_NOISE_SEED, _MASK_BITS or _MASK_BYTES */

  /* Fractional max pooling takes WINDOW_EXTENTS and OUTPUT_EXTENTS. SAMPLES is [N, C, spatial axes]
   * of any floating-point type, in [0, 1). Forward reads X and SAMPLES, and writes Y, and INDICES
   * if set. Backward reads DY, SAMPLES and INDICES, and writes DX. */
  SAILFIN_FRACTIONAL_POOLING_X = 1200, /* descriptor, as are the next five */
  SAILFIN_FRACTIONAL_POOLING_SAMPLES = 1201,
  SAILFIN_FRACTIONAL_POOLING_Y = 1202,
  SAILFIN_FRACTIONAL_POOLING_INDICES = 1203,
  SAILFIN_FRACTIONAL_POOLING_DY = 1204,
  SAILFIN_FRACTIONAL_POOLING_DX = 1205,
  SAILFIN_FRACTIONAL_POOLING_OUTPUT_EXTENTS = 1210, /* []; spatial */
  SAILFIN_FRACTIONAL_POOLING_INDEX_KIND = 1211,     /* SAILFIN_INDEX_*; default compact */
  /* The type that windows are placed in; default f64 for f64 samples, else f32. */
  SAILFIN_FRACTIONAL_POOLING_PLACEMENT_TYPE = 1212,

  /* Max unpooling. Forward reads X and INDICES, writes Y, and takes either OUTPUT_EXTENTS or the
   * pooling's WINDOW_EXTENTS, STRIDES and PADS. Backward reads DY and INDICES, and writes DX. */
  SAILFIN_UNPOOLING_X = 1300, /* descriptor, as are the next four */
  SAILFIN_UNPOOLING_INDICES = 1301,
  SAILFIN_UNPOOLING_Y = 1302,
  SAILFIN_UNPOOLING_DY = 1303,
  SAILFIN_UNPOOLING_DX = 1304,
  SAILFIN_UNPOOLING_OUTPUT_EXTENTS = 1310, /* []; spatial */
  SAILFIN_UNPOOLING_INDEX_KIND = 1311,     /* SAILFIN_INDEX_PYTORCH (the default) or _ONNX */
  /* Flag: an index that is out of range is skipped, and is no error. */
  SAILFIN_UNPOOLING_SKIP_BAD_INDICES = 1312,

  /* Convolution, over 1 to 3 spatial axes: X is [N, C, ...], W is [K, C / groups, window...] and Y
   * is [N, K, ...]. It takes WINDOW_STRIDES (default 1), DILATIONS, PADS and AUTO_PAD. Fprop reads
   * X, W and any BIAS [K], and writes Y. Dgrad reads DY, W and any BIAS [C], and writes DX, which
   * needs extents unless TRANSPOSED. Wgrad reads DY and X, and writes DW, which needs extents, and
   * DBIAS [K] if set. Both may be f32 when the inputs have 16 bits. */
  SAILFIN_CONVOLUTION_X = 1400, /* descriptor, as are the next seven */
  SAILFIN_CONVOLUTION_W = 1401,
  SAILFIN_CONVOLUTION_BIAS = 1402,
  SAILFIN_CONVOLUTION_Y = 1403,
  SAILFIN_CONVOLUTION_DY = 1404,
  SAILFIN_CONVOLUTION_DX = 1405,
  SAILFIN_CONVOLUTION_DW = 1406,
  SAILFIN_CONVOLUTION_DBIAS = 1407,
  SAILFIN_CONVOLUTION_GROUPS = 1410, /* default 1 */
  SAILFIN_CONVOLUTION_MODE = 1411,   /* SAILFIN_CROSS_CORRELATION (default) or _TRUE_CONVOLUTION */
  SAILFIN_CONVOLUTION_COMPUTE_TYPE = 1412, /* the least precision of sums; default f32, or f64 */
  SAILFIN_CONVOLUTION_ACCUMULATE = 1413, /* flag; dgrad and wgrad add to what their outputs hold */
  SAILFIN_CONVOLUTION_TRANSPOSED = 1414, /* flag; dgrad as a layer, whose input is DY */
  SAILFIN_CONVOLUTION_OUTPUT_PADDING = 1415, /* []; transposed; default 0 */
  SAILFIN_CONVOLUTION_OUTPUT_EXTENTS = 1416, /* []; transposed; spatial; decides the pads */

  /* Packing reads W and writes PACKED, which is given as a uid alone. It stands for W in one
   * direction of any convolution with these GROUPS. */
  SAILFIN_WEIGHT_PACKING_W = 1450, /* descriptor, as is the next */
  SAILFIN_WEIGHT_PACKING_PACKED = 1451,
  SAILFIN_WEIGHT_PACKING_GROUPS = 1460,    /* default 1 */
  SAILFIN_WEIGHT_PACKING_DIRECTION = 1461, /* SAILFIN_FPROP (default) or SAILFIN_DGRAD */

  /* Pointwise operations take any mix of floating-point types, and their inputs broadcast as in
   * NumPy. Forward reads as many of X, OTHER and THIRD as its function takes, and writes Y. Each of
   * those may be a NUMBER instead, but not all; or a tensor of one element that is on the host,
   * which a run reads as it launches. Backward is an activation's: it reads DY and AT, and writes
   * DX. AT is Y for sigmoid and tanh, X or Y for ReLU and clip, and otherwise X. A result may be
   * bound to the pointer of an input that has its layout. */
  SAILFIN_POINTWISE_X = 1500, /* descriptor, as are the next six */
  SAILFIN_POINTWISE_OTHER = 1501,
  SAILFIN_POINTWISE_Y = 1502,
  SAILFIN_POINTWISE_DY = 1503,
  SAILFIN_POINTWISE_AT = 1504,
  SAILFIN_POINTWISE_DX = 1505,
  SAILFIN_POINTWISE_THIRD = 1506,
  SAILFIN_POINTWISE_FUNCTION = 1510,  /* SAILFIN_ADD and those after it */
  SAILFIN_POINTWISE_LOW = 1511,       /* double; clip; default minus infinity */
  SAILFIN_POINTWISE_HIGH = 1512,      /* double; clip; default infinity */
  SAILFIN_POINTWISE_SLOPE = 1513,     /* double; leaky ReLU; default 0.01 */
  SAILFIN_POINTWISE_ALPHA = 1514,     /* double; ELU; default 1 */
  SAILFIN_POINTWISE_BETA = 1515,      /* double; softplus; default 1 */
  SAILFIN_POINTWISE_THRESHOLD = 1516, /* double; softplus; default 20 */
  SAILFIN_POINTWISE_SCALE = 1517,     /* double; hard sigmoid; default 1/6 */
  SAILFIN_POINTWISE_SHIFT = 1518,     /* double; hard sigmoid; default 0.5 */
  SAILFIN_POINTWISE_X_NUMBER = 1530,  /* double, as are the next two */
  SAILFIN_POINTWISE_OTHER_NUMBER = 1531,
  SAILFIN_POINTWISE_THIRD_NUMBER = 1532,

  /* The gradient of a broadcast: Y, which needs extents that broadcast to X's, gets the sum over
   * the axes that it lacks. */
  SAILFIN_SUM_X = 1550, /* descriptor, as is the next */
  SAILFIN_SUM_Y = 1551,

  SAILFIN_REDUCTION_X = 1560, /* descriptor, as is the next */
  SAILFIN_REDUCTION_Y = 1561,
  SAILFIN_REDUCTION_REDUCER = 1570,   /* SAILFIN_REDUCE_*; default sum */
  SAILFIN_REDUCTION_AXES = 1571,      /* []; default all */
  SAILFIN_REDUCTION_KEEP_AXES = 1572, /* flag; Y has them, with extent 1 */

  /* Concatenation reads PART + i, for i from 0, and writes Y. Its gradients are slices. */
  SAILFIN_CONCATENATION_PART = 1600, /* descriptor, as is the next */
  SAILFIN_CONCATENATION_Y = 1640,
  SAILFIN_CONCATENATION_AXIS = 1641, /* default 1 */

  SAILFIN_SLICE_X = 1650, /* descriptor, as is the next */
  SAILFIN_SLICE_Y = 1651,
  SAILFIN_SLICE_AXIS = 1660,  /* default 1 */
  SAILFIN_SLICE_START = 1661, /* default 0 */
  SAILFIN_SLICE_COUNT = 1662, /* default: as many as there are */
  SAILFIN_SLICE_STEP = 1663,  /* default 1; may be negative */

  /* Y, which needs extents, gets X's elements. Both count them in row-major order. */
  SAILFIN_RESHAPE_X = 1670, /* descriptor, as is the next */
  SAILFIN_RESHAPE_Y = 1671,

  SAILFIN_PERMUTATION_X = 1680, /* descriptor, as is the next */
  SAILFIN_PERMUTATION_Y = 1681,
  SAILFIN_PERMUTATION_AXES = 1690, /* []; for each axis of Y, which one of X's it is */

  /* Batch norm, over all axes of X but the second. The tensors other than X, Y, DY and DX are [C],
   * in X's type or in f32 when that has 16 bits. SCALE and BIAS are optional.
   *
   * Forward in TRAINING uses the batch's statistics, and writes them to SAVED_MEAN and
   * SAVED_INVERSE_STD if set. Given the running MEAN and VARIANCE, it writes NEXT_MEAN and
   * NEXT_VARIANCE, which may be bound to their pointers. Otherwise forward reads MEAN, and either
   * VARIANCE or INVERSE_STD; with the saved statistics it repeats training's Y exactly.
   *
   * Backward reads DY, X, MEAN, and either VARIANCE or INVERSE_STD, and writes those of DX, DSCALE
   * and DBIAS that are set. In TRAINING it takes the saved statistics, which then depend on X. */
  SAILFIN_BATCH_NORM_X = 1700, /* descriptor, as are the next fourteen */
  SAILFIN_BATCH_NORM_SCALE = 1701,
  SAILFIN_BATCH_NORM_BIAS = 1702,
  SAILFIN_BATCH_NORM_MEAN = 1703,
  SAILFIN_BATCH_NORM_VARIANCE = 1704,
  SAILFIN_BATCH_NORM_INVERSE_STD = 1705,
  SAILFIN_BATCH_NORM_Y = 1706,
  SAILFIN_BATCH_NORM_SAVED_MEAN = 1707,
  SAILFIN_BATCH_NORM_SAVED_INVERSE_STD = 1708,
  SAILFIN_BATCH_NORM_NEXT_MEAN = 1709,
  SAILFIN_BATCH_NORM_NEXT_VARIANCE = 1710,
  SAILFIN_BATCH_NORM_DY = 1711,
  SAILFIN_BATCH_NORM_DX = 1712,
  SAILFIN_BATCH_NORM_DSCALE = 1713,
  SAILFIN_BATCH_NORM_DBIAS = 1714,
  SAILFIN_BATCH_NORM_TRAINING = 1720, /* flag */
  SAILFIN_BATCH_NORM_EPSILON = 1721,  /* double; default 1e-5 */
  SAILFIN_BATCH_NORM_MOMENTUM = 1722, /* double; the batch's weight in NEXT_*; default 0.1 */

  /* Group, instance, layer and RMS norm. X is normalised over AXES, and over the channels of each
   * of GROUPS if that is set. SCALE and BIAS are optional, and broadcast to X as in NumPy. MEAN and
   * INVERSE_STD have X's extents, but 1 along AXES and GROUPS along the second axis if it is set.
   * Those four are in X's type, or in f32 when that has 16 bits. RMS has no MEAN.
   *
   * Forward writes Y, and MEAN and INVERSE_STD if set. Backward reads DY, X, those two and any
   * SCALE, and writes those of DX, DSCALE and DBIAS that are set. */
  SAILFIN_NORM_X = 1800, /* descriptor, as are the next nine */
  SAILFIN_NORM_SCALE = 1801,
  SAILFIN_NORM_BIAS = 1802,
  SAILFIN_NORM_MEAN = 1803,
  SAILFIN_NORM_INVERSE_STD = 1804,
  SAILFIN_NORM_Y = 1805,
  SAILFIN_NORM_DY = 1806,
  SAILFIN_NORM_DX = 1807,
  SAILFIN_NORM_DSCALE = 1808,
  SAILFIN_NORM_DBIAS = 1809,
  SAILFIN_NORM_AXES = 1820, /* []; default: the last, or with GROUPS all after the second */
  SAILFIN_NORM_GROUPS = 1821,
  SAILFIN_NORM_RMS = 1822,     /* flag; the mean is not subtracted */
  SAILFIN_NORM_EPSILON = 1823, /* double; default 1e-5 */

  /* Forward reads X and writes Y. Backward reads DY and Y, and writes DX. */
  SAILFIN_SOFTMAX_X = 1850, /* descriptor, as are the next three */
  SAILFIN_SOFTMAX_Y = 1851,
  SAILFIN_SOFTMAX_DY = 1852,
  SAILFIN_SOFTMAX_DX = 1853,
  SAILFIN_SOFTMAX_AXIS = 1860, /* default: the last */
  SAILFIN_SOFTMAX_LOG = 1861,  /* flag; Y is the logarithm */

  /* Resize, over 1 to 3 spatial axes; lists hold one value for each. It takes OUTPUT_EXTENTS,
   * SCALES or both. Forward reads X and writes Y. Backward reads DY and writes DX, which needs
   * extents. */
  SAILFIN_RESIZE_X = 1900, /* descriptor, as are the next three */
  SAILFIN_RESIZE_Y = 1901,
  SAILFIN_RESIZE_DY = 1902,
  SAILFIN_RESIZE_DX = 1903,
  SAILFIN_RESIZE_MODE = 1910,           /* SAILFIN_RESIZE_*; default nearest */
  SAILFIN_RESIZE_OUTPUT_EXTENTS = 1911, /* []; default: X's times SCALES, rounded down */
  SAILFIN_RESIZE_SCALES = 1912,         /* double[]; default: Y's extents over X's */
  SAILFIN_RESIZE_COORDINATES = 1913,    /* SAILFIN_COORDINATES_*; default half pixel */
  SAILFIN_RESIZE_ROUNDING = 1914,       /* SAILFIN_ROUND_*; nearest; default half down */
  SAILFIN_RESIZE_ANTIALIAS = 1915,      /* flag; the filter widens where it shrinks */
  SAILFIN_RESIZE_CUBIC_A = 1916,        /* double; default -0.75 */
  /* Flag: taps outside X are dropped, and the others sum to 1. Otherwise they read its border. */
  SAILFIN_RESIZE_EXCLUDE_OUTSIDE = 1917,
  SAILFIN_RESIZE_CROP_STARTS = 1918, /* double[]; crop and resize: fractions of X; default 0 */
  SAILFIN_RESIZE_CROP_ENDS = 1919,   /* double[]; default 1 */
  SAILFIN_RESIZE_VALUE = 1920,       /* double; crop and resize: what lies outside X; default 0 */
  SAILFIN_RESIZE_CONVENTION = 1921,  /* SAILFIN_CONVENTION_*; default ONNX */

  /* Padding, over any axes; lists hold one value for each of X's, and a negative one crops. Forward
   * reads X and writes Y. Backward reads DY and writes DX. */
  SAILFIN_PADDING_X = 1950, /* descriptor, as are the next three */
  SAILFIN_PADDING_Y = 1951,
  SAILFIN_PADDING_DY = 1952,
  SAILFIN_PADDING_DX = 1953,
  SAILFIN_PADDING_BEFORE = 1960, /* []; default 0 */
  SAILFIN_PADDING_AFTER = 1961,  /* []; default: those before */
  SAILFIN_PADDING_BORDER = 1962, /* SAILFIN_BORDER_*; default constant */
  SAILFIN_PADDING_VALUE = 1963,  /* double; the constant; default 0 */
  /* Flag: the border is made from all of X. Otherwise, from what cropping leaves. */
  SAILFIN_PADDING_CROP_LAST = 1964,

  /* Matrix products. It reads A [..., M, K], B [..., K, N] and any BIAS [N], and writes Y
   * [..., M, N], all of one type. The leading axes broadcast as in NumPy. */
  SAILFIN_MATMUL_A = 2000, /* descriptor, as are the next three */
  SAILFIN_MATMUL_B = 2001,
  SAILFIN_MATMUL_BIAS = 2002,
  SAILFIN_MATMUL_Y = 2003
};

SAILFIN_API sailfin_status sailfin_create(sailfin_kind kind, sailfin_descriptor* descriptor);

/* Copies `count` values. Descriptors among them must be finalized. */
SAILFIN_API sailfin_status sailfin_set(sailfin_descriptor descriptor, sailfin_attribute attribute,
                                       sailfin_value_type type, int64_t count, const void* values);

/* After a failure the descriptor is unchanged: correct it and try again. */
SAILFIN_API sailfin_status sailfin_finalize(sailfin_descriptor descriptor);

/* Writes at most `capacity` values, and how many there are to `count` unless it is null.
 * Descriptors that it returns are the caller's to destroy. */
SAILFIN_API sailfin_status sailfin_get(sailfin_descriptor descriptor, sailfin_attribute attribute,
                                       sailfin_value_type type, int64_t capacity, int64_t* count,
                                       void* values);

/* Accepts null. Never waits for the device. */
SAILFIN_API void sailfin_destroy(sailfin_descriptor descriptor);

/* ---- Running ---- */

typedef struct sailfin_binding {
  int64_t uid;
  void* data; /* the element whose indices are all zero */
} sailfin_binding;

/* Launches a plan. `stream` is a CUstream or a hipStream_t, or null for the default stream and on
 * the CPU. The workspace is aligned to 16 bytes. A call that is refused has written nothing,
 * unless it is for an index that unpooling finds out of range. A GPU finds one after the launch, so
 * a later run in that stream reports it, or at the latest sailfin_synchronize. */
SAILFIN_API sailfin_status sailfin_run(sailfin_descriptor plan, int64_t count,
                                       const sailfin_binding* bindings, void* workspace,
                                       size_t workspace_bytes, void* stream);

/* Adds that run's kernels to a CUgraph, as one chain of nodes, and launches nothing. Unlike a
 * capture, it restricts no thread's calls. The plan is for a CUDA device and has no kernel of
 * cuDNN's. After a failure, the graph may have some of the nodes. */
SAILFIN_API sailfin_status sailfin_add_to_cuda_graph(sailfin_descriptor plan, int64_t count,
                                                     const sailfin_binding* bindings,
                                                     void* workspace, size_t workspace_bytes,
                                                     void* graph);

/* The host program's own threads. `run` calls task(context, i) once for each i in [0, count), on
 * any threads, and returns when all have finished. `count` is at most the handle's thread count. */
typedef struct sailfin_parallel_for {
  void (*run)(void* user, int64_t count, void (*task)(void* context, int64_t i), void* context);
  void* user;
} sailfin_parallel_for;

/* ---- Plan caches ---- */

/* An entry is whatever a program keeps for a problem, such as a plan and its results' shapes, and a
 * key is any bytes. If the key is there, this calls `use` under the cache's lock, to take a
 * reference. */
SAILFIN_API sailfin_status sailfin_plan_cache_find(sailfin_descriptor cache, const void* key,
                                                   size_t key_bytes,
                                                   void (*use)(void* context, void* entry),
                                                   void* context);

/* The cache owns the entry from now on, and releases it at once if the call fails or the key is
 * there. `entry_bytes` is what it keeps alive: mostly SAILFIN_PLAN_HOST_BYTES. The least recently
 * used others are released until all fit. */
SAILFIN_API sailfin_status sailfin_plan_cache_insert(sailfin_descriptor cache, const void* key,
                                                     size_t key_bytes, void* entry,
                                                     size_t entry_bytes,
                                                     void (*release)(void* entry));
SAILFIN_API sailfin_status sailfin_plan_cache_clear(sailfin_descriptor cache);

/* ---- Dropout states ---- */

#define SAILFIN_DROPOUT_STATE_BYTES 32

/* Both take host memory. A state is only its bytes: copy them to a device or a file. */
SAILFIN_API sailfin_status sailfin_dropout_state_set(void* state, size_t bytes, uint64_t seed,
                                                     uint64_t offset);
SAILFIN_API sailfin_status sailfin_dropout_state_get(const void* state, size_t bytes,
                                                     uint64_t* seed, uint64_t* offset);

/* ---- Memory and streams, for programs that do not use the device's own runtime ---- */

SAILFIN_API sailfin_status sailfin_allocate(sailfin_descriptor handle, size_t bytes, void** data);
/* On a GPU it first waits for queued work, as the driver's own call does. */
SAILFIN_API sailfin_status sailfin_free(sailfin_descriptor handle, void* data);

/* Either side may be host or device memory. The copy is ordered on `stream`. */
SAILFIN_API sailfin_status sailfin_copy(sailfin_descriptor handle, void* to, const void* from,
                                        size_t bytes, void* stream);
/* Waits, then fails if unpooling met an index out of range in `stream`, or in a replayed CUDA
 * graph. The default stream answers for every stream. */
SAILFIN_API sailfin_status sailfin_synchronize(sailfin_descriptor handle, void* stream);

/* Null on the CPU. Its work is ordered with the default stream's, and finishes even if it is
 * destroyed first. */
SAILFIN_API sailfin_status sailfin_stream_create(sailfin_descriptor handle, void** stream);
SAILFIN_API sailfin_status sailfin_stream_destroy(sailfin_descriptor handle, void* stream);

/* ---- The library and its surroundings ---- */

SAILFIN_API const char* sailfin_version(void);

/* JSON that describes every operation, with its ports and attributes, and every pointwise function.
 * The text is never freed. */
SAILFIN_API sailfin_status sailfin_catalogue(const char** json);

/* The driver's count, or zero where that is missing. Finalizing a handle for a device that cannot
 * be used, such as one that is too old, says why. */
SAILFIN_API sailfin_status sailfin_device_count(int32_t device_kind, int64_t* count);

enum {
  SAILFIN_LIBRARY_HIGHWAY = 0,
  SAILFIN_LIBRARY_CUDA_DRIVER = 1,
  SAILFIN_LIBRARY_NVRTC = 2,
  SAILFIN_LIBRARY_CUDNN = 3,
  SAILFIN_LIBRARY_HIP = 4,
  SAILFIN_LIBRARY_HIPRTC = 5
};

/* Loads the library if need be, and fails with the reason if it cannot be. The text is valid until
 * this thread's next call. */
SAILFIN_API sailfin_status sailfin_library_version(int32_t library, const char** version);

enum { SAILFIN_COUNTER_COMPILES = 0, SAILFIN_COUNTER_RUNS = 1 };

/* Totals for this process. */
SAILFIN_API sailfin_status sailfin_counter(int32_t counter, int64_t* value);

/* The disk cache of compiled kernels. `directory` is empty when kernels are kept in memory only,
 * and valid until this thread's next call. */
SAILFIN_API sailfin_status sailfin_cache_usage(const char** directory, int64_t* entries,
                                               int64_t* bytes);
SAILFIN_API sailfin_status sailfin_cache_clear(void);

#ifdef __cplusplus
}
#endif

#endif

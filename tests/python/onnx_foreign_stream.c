/* Runs a model on the pretend GPU in a stream that is not the provider's, and prints y of three
 * runs. onnx_foreign_stream PLUGIN MODEL CUDA_GRAPHS Python cannot give a run a stream. A second
 * registration of the plugin plays the other provider.
 */
#include <onnxruntime_c_api.h>
#include <stdio.h>

extern long pretend_gpu_in_turn;
void pretend_gpu_occupy(void* stream);

static const OrtApi* api;

static void check(OrtStatus* status) {
  if (status == NULL) return;
  fprintf(stderr, "%s\n", api->GetErrorMessage(status));
  exit(1);
}

static const OrtEpDevice* registered_gpu(OrtEnv* env, const char* name, const char* plugin) {
  const OrtEpDevice* const* devices = NULL;
  size_t count = 0;
  check(api->RegisterExecutionProviderLibrary(env, name, plugin));
  check(api->GetEpDevices(env, &devices, &count));
  return devices[count - 1];
}

int main(int count, char** arguments) {
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv* env = NULL;
  OrtSessionOptions* options = NULL;
  OrtSession* session = NULL;
  check(api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "test", &env));
  const OrtEpDevice* gpu = registered_gpu(env, "ours", arguments[1]);
  check(api->CreateSessionOptions(&options));
  check(api->SessionOptionsAppendExecutionProvider_V2(
      options, env, &gpu, 1, (const char*[]){"cuda_graphs"}, (const char*[]){arguments[3]}, 1));
  check(api->CreateSession(env, arguments[2], options, &session));

  OrtSyncStream* stream = NULL;
  OrtRunOptions* run = NULL;
  check(
      api->CreateSyncStreamForEpDevice(registered_gpu(env, "theirs", arguments[1]), NULL, &stream));
  check(api->CreateRunOptions(&run));
  api->RunOptionsSetSyncStream(run, stream);

  OrtMemoryInfo* host = NULL;
  OrtValue* x = NULL;
  float values[] = {-1, 2};
  check(api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host));
  check(api->CreateTensorWithDataAsOrtValue(host, values, sizeof values, (int64_t[]){2}, 1,
                                            ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &x));
  pretend_gpu_in_turn = 1;
  for (int turn = 0; turn < 3; ++turn) {
    OrtValue* y = NULL;
    pretend_gpu_occupy(api->SyncStream_GetHandle(stream));
    check(api->Run(session, run, (const char*[]){"x"}, (const OrtValue*[]){x}, 1,
                   (const char*[]){"y"}, 1, &y));
    float* results = NULL;
    check(api->GetTensorMutableData(y, (void**)&results));
    printf("%g %g\n", results[0], results[1]);
  }
}

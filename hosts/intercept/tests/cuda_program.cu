// A CUDA program with static cudart that knows nothing of Lamina. It prints what must be the same
// with and without it. With the argument `overrun`, a kernel writes past a block instead.
#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <string_view>
#include <vector>

namespace {

void check(cudaError_t code, int line = __builtin_LINE()) {
  if (code == cudaSuccess) return;
  std::printf("line %d: %s\n", line, cudaGetErrorName(code));
  std::exit(1);
}

__global__ void count_up(int* values, int count, long long delay) {
  for (const long long start = clock64(); clock64() - start < delay;) {
  }
  for (int index = threadIdx.x; index < count; index += blockDim.x) values[index] = index;
}

void print_sum(const char* label, const int* values, int count) {
  std::vector<int> copy(count);
  check(cudaMemcpy(copy.data(), values, count * sizeof(int), cudaMemcpyDefault));
  std::printf("%s: %lld\n", label, std::accumulate(copy.begin(), copy.end(), 0LL));
}

cudaStream_t make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

constexpr long long kLongDelay = 200'000'000;

void use_plain_memory() {
  const cudaStream_t stream = make_stream();
  int* values = nullptr;
  check(cudaMalloc(&values, 4096));
  PFN_cuMemGetAddressRange_v3020 range_of = nullptr;
  check(cudaGetDriverEntryPointByVersion(
      "cuMemGetAddressRange", reinterpret_cast<void**>(&range_of), 3020, cudaEnableDefault));
  CUdeviceptr base = 0;
  size_t size = 0;
  range_of(&base, &size, reinterpret_cast<CUdeviceptr>(values + 5));
  std::printf("range: %d, %zu\n", base == reinterpret_cast<CUdeviceptr>(values), size);
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, values));
  std::printf("attributes: %d, %d\n", attributes.type, attributes.device);

  count_up<<<1, 32, 0, stream>>>(values, 1024, kLongDelay);
  check(cudaFree(values));
  std::printf("after a free: %s\n", cudaGetErrorName(cudaStreamQuery(stream)));
  check(cudaStreamDestroy(stream));

  size_t pitch = 0;
  check(cudaMallocPitch(&values, &pitch, 700, 3));
  check(cudaMemset2D(values, pitch, 1, 700, 3));
  std::printf("pitch: %zu\n", pitch);
  check(cudaFree(values));
  std::printf("too much: %s\n", cudaGetErrorName(cudaMalloc(&values, size_t{1} << 44)));
  std::printf("last error: %s\n", cudaGetErrorName(cudaGetLastError()));
}

void use_ordered_memory(cudaStream_t stream) {
  int* values = nullptr;
  check(cudaMallocAsync(&values, 40960, stream));
  count_up<<<1, 32, 0, stream>>>(values, 10240, 0);
  check(cudaStreamSynchronize(stream));
  print_sum("ordered", values, 10240);
  check(cudaFreeAsync(values, stream));
}

void destroy_a_busy_stream() {
  const cudaStream_t stream = make_stream();
  cudaEvent_t done = nullptr;
  int* values = nullptr;
  check(cudaEventCreate(&done));
  check(cudaMallocAsync(&values, 8192, stream));
  count_up<<<1, 32, 0, stream>>>(values, 2048, kLongDelay);
  check(cudaEventRecord(done, stream));
  check(cudaStreamDestroy(stream));
  std::printf("after destroying its stream: %s\n", cudaGetErrorName(cudaEventQuery(done)));
  check(cudaEventSynchronize(done));
  print_sum("outlived", values, 2048);
  check(cudaFree(values));
}

void use_a_graph() {
  const cudaStream_t stream = make_stream();
  int* kept = nullptr;
  int* temporary = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaMalloc(&kept, 2048));
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  check(cudaMallocAsync(&temporary, 2048, stream));
  count_up<<<1, 32, 0, stream>>>(temporary, 512, 0);
  check(cudaMemcpyAsync(kept, temporary, 2048, cudaMemcpyDefault, stream));
  check(cudaFreeAsync(temporary, stream));
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&executable, graph));
  check(cudaGraphLaunch(executable, stream));
  check(cudaStreamSynchronize(stream));
  print_sum("graph", kept, 512);
  check(cudaFree(kept));
  check(cudaGraphExecDestroy(executable));
  check(cudaGraphDestroy(graph));
  check(cudaStreamDestroy(stream));
}

void work() {
  use_plain_memory();
  for (const cudaStream_t stream : {make_stream(), cudaStream_t{}, cudaStreamPerThread}) {
    use_ordered_memory(stream);
  }
  destroy_a_busy_stream();
  use_a_graph();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "overrun") {
    int* values = nullptr;
    check(cudaMalloc(&values, 1000));
    count_up<<<1, 32>>>(values, 251, 0);
    check(cudaFree(values));
    return 0;
  }
  work();
  check(cudaDeviceReset());
  work();
}

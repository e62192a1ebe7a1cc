// Sorts with Thrust, and sums with CUB, in Lamina's memory on an NVIDIA card.
#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include <cub/device/device_reduce.cuh>
#include <lamina/adapters/cccl.hpp>
#include <lamina/adapters/thrust.hpp>

int main() {
  constexpr int kCount = 1 << 22;
  const lamina::Chain chain = lamina::Chain::create("cuda+arena");
  long sum = 0;
  bool sorted = false;
  {
    lamina::ThrustResource resource(chain);
    thrust::device_vector<long, lamina::ThrustAllocator<long>> values(kCount, &resource);
    thrust::sequence(values.rbegin(), values.rend());
    thrust::sort(thrust::cuda::par(lamina::ThrustAllocator<char>(&resource)), values.begin(),
                 values.end());
    sorted = values.front() == 0 && values.back() == kCount - 1;

    const lamina::Stream own = chain.create_stream();
    const auto stream = static_cast<cudaStream_t>(own.native());
    lamina::CcclResource ordered(chain);
    auto* total = static_cast<long*>(ordered.allocate(stream, sizeof(long)));
    size_t size = 0;
    cub::DeviceReduce::Sum(nullptr, size, values.data().get(), total, kCount, stream);
    void* scratch = ordered.allocate(stream, size);
    cub::DeviceReduce::Sum(scratch, size, values.data().get(), total, kCount, stream);
    ordered.deallocate(stream, scratch, size);
    cudaMemcpyAsync(&sum, total, sizeof(sum), cudaMemcpyDeviceToHost, stream);
    ordered.deallocate(stream, total, sizeof(long));
  }
  const lamina_counters_t counters = chain.statistics().device;
  std::printf("sorted %d, sum %ld, %lu allocations, %lu bytes live\n", sorted, sum,
              counters.allocations, counters.live_bytes);
  const bool right = sorted && sum == long{kCount} * (kCount - 1) / 2;
  return right && counters.allocations >= 4 && counters.live_bytes == 0 ? 0 : 1;
}

// Kernels that write and check a pattern which differs from word to word and from seed to seed.
namespace {

__device__ unsigned word_of(unsigned seed, size_t index) {
  return seed * 0x9E3779B1U + static_cast<unsigned>(index);
}

__device__ size_t first_index() { return size_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ size_t stride() { return size_t{gridDim.x} * blockDim.x; }

}  // namespace

extern "C" __global__ void paint(unsigned* words, size_t count, unsigned seed) {
  for (size_t i = first_index(); i < count; i += stride()) words[i] = word_of(seed, i);
}

// Starts late, so that a block which was handed on too early has been overwritten by then.
// `tally` counts the blocks checked, and the words found damaged.
extern "C" __global__ void verify(const unsigned* words, size_t count, unsigned seed,
                                  long long delay_cycles, unsigned long long* tally) {
  for (const long long start = clock64(); clock64() - start < delay_cycles;) {
  }
  unsigned long long damaged = 0;
  for (size_t i = first_index(); i < count; i += stride()) damaged += words[i] != word_of(seed, i);
  if (first_index() == 0) atomicAdd(&tally[0], 1ULL);
  if (damaged != 0) atomicAdd(&tally[1], damaged);
}

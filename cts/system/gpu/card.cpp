#include "card.hpp"

#include <array>
#include <filesystem>

namespace lamina::test {
namespace {

// A small grid, so that the kernels of several streams run side by side.
void launch(CUfunction kernel, CUstream stream, void** arguments) {
  MUST(cuLaunchKernel, kernel, 32, 1, 1, 256, 1, 1, 0, stream, arguments, nullptr);
}

const lamina_library_t* open_library() {
  const Chain chain = Chain::create("cuda");
  const auto runtime = chain.capability<lamina_runtime_table_t>();
  return runtime->library(runtime.context);
}

}  // namespace

void* Card::find(const char* name) {
  static const lamina_library_t* const library = open_library();
  void* address = nullptr;
  const lamina_symbol_t symbol = {name, &address, 1};
  check(api().library_bind(library, &symbol, 1));
  return address;
}

void Card::require(CUresult result, const char* name) {
  if (result == CUDA_SUCCESS) return;
  throw Error(LAMINA_DEVICE_ERROR, name, " failed with ", static_cast<int>(result));
}

void Card::SetUp() {
  MUST(cuDevicePrimaryCtxRetain, &context, 0);
  MUST(cuCtxSetCurrent, context);
  const auto kernels =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("kernels.fatbin");
  MUST(cuModuleLoad, &module_, kernels.c_str());
  MUST(cuModuleGetFunction, &paint_, module_, "paint");
  MUST(cuModuleGetFunction, &verify_, module_, "verify");
  MUST(cuMemAlloc, &tally_, sizeof(Tally));
  // A kernel's first launch may allocate and wait, so it happens here.
  paint(tally_, 0, 0, nullptr);
  verify(tally_, 0, 0, nullptr);
  MUST(cuMemsetD8Async, tally_, 0, sizeof(Tally), nullptr);
  require(CU(cuCtxSynchronize)(), "cuCtxSynchronize");
}

void Card::TearDown() {
  if (tally_ == 0) return;
  EXPECT_EQ(CU(cuCtxSynchronize)(), CUDA_SUCCESS);
  MUST(cuMemFree, tally_);
  MUST(cuModuleUnload, module_);
}

CUstream Card::create_stream() {
  CUstream stream = nullptr;
  MUST(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

void Card::paint(uint64_t address, uint64_t size, unsigned seed, CUstream stream) const {
  size_t count = size / 4;
  std::array<void*, 3> arguments = {&address, &count, &seed};
  launch(paint_, stream, arguments.data());
}

void Card::verify(uint64_t address, uint64_t size, unsigned seed, CUstream stream,
                  long long delay_cycles) const {
  size_t count = size / 4;
  CUdeviceptr counters = tally_;
  std::array<void*, 5> arguments = {&address, &count, &seed, &delay_cycles, &counters};
  launch(verify_, stream, arguments.data());
}

Card::Tally Card::tally() const {
  Tally out{};
  require(CU(cuCtxSynchronize)(), "cuCtxSynchronize");
  MUST(cuMemcpyDtoH, &out, tally_, sizeof(out));
  return out;
}

}  // namespace lamina::test

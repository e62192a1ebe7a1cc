// A CUDA program that knows nothing of Lamina, and allocates in a loop as Thrust programs do. It
// sorts vectors of varying size, and takes each one's dot product with cuBLAS.
//
//   nvcc -O2 -arch=native thrust_cublas.cu -lcublas -o thrust_cublas
#include <cublas_v2.h>
#include <thrust/device_vector.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

struct Scattered {
  __device__ float operator()(unsigned index) const {
    return (index * 2654435761U >> 20) / 4096.0F;
  }
};

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  std::fprintf(stderr, "cuBLAS failed: %s\n", cublasGetStatusName(status));
  std::exit(1);
}

double run_rounds(cublasHandle_t blas, int rounds) {
  double sum = 0;
  for (int round = 0; round < rounds; ++round) {
    const int count = 100'000 + round * 7919 % 900'000;
    thrust::device_vector<float> values(count);
    thrust::tabulate(values.begin(), values.end(), Scattered());
    thrust::device_vector<float> sorted = values;
    thrust::sort(sorted.begin(), sorted.end());
    float product = 0;
    check(cublasSdot(blas, count, values.data().get(), 1, sorted.data().get(), 1, &product));
    sum += product;
  }
  return sum;
}

}  // namespace

int main() {
  cublasHandle_t blas = nullptr;
  check(cublasCreate(&blas));
  run_rounds(blas, 1);  // loads the kernels
  const auto start = std::chrono::steady_clock::now();
  const double sum = run_rounds(blas, 500);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  check(cublasDestroy(blas));
  std::printf("{\"result\": \"%a\", \"seconds\": %.4f}\n", sum, time.count());
}

// The one kernel that this libcuda.so.1 can load: a stand-in for the `cuda` plugin's scan.ptx. It
// copies each part to the host in stream order, and compares it there.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace {

using Word = uint64_t;

constexpr int kErrorNotFound = 500;

struct Part {
  const void* address;
  Word size;
  Word pattern;
  Word* result;
};

// Also the handle of its kernel.
struct Library {
  std::mutex mutex;
  std::vector<std::span<uint8_t>> pinned;
  std::map<Word, std::span<uint8_t>> staging_by_stream;
};

struct Comparison {
  Part part;
  const uint8_t* bytes;
};

void compare(void* user) {
  const std::unique_ptr<Comparison> job(static_cast<Comparison*>(user));
  const uint8_t* const end = job->bytes + job->part.size;
  const uint8_t* changed = std::find_if(job->bytes, end, [&](uint8_t byte) {
    return byte != static_cast<uint8_t>(job->part.pattern);
  });
  if (changed != end) *job->part.result = changed - job->bytes;
}

Word word(const void* pointer) { return reinterpret_cast<Word>(pointer); }

}  // namespace

extern "C" {

int cuMemHostAlloc(Word, Word, Word, Word, Word);
int cuMemFreeHost(Word, Word, Word, Word, Word);
int cuLaunchHostFunc(Word, Word, Word, Word, Word);
int cuMemcpyAsync(void* target, const void* source, size_t size, void* stream);

int cuLibraryLoadData(Library** library) {
  *library = new Library;
  return 0;
}

int cuLibraryUnload(Library* library) {
  for (const auto& bytes : library->pinned) cuMemFreeHost(word(bytes.data()), 0, 0, 0, 0);
  delete library;
  return 0;
}

int cuLibraryGetKernel(Library** kernel, Library* library, const char* name) {
  *kernel = library;
  return std::strcmp(name, "lamina_scan") == 0 ? 0 : kErrorNotFound;
}

int cuKernelGetFunction(Library** function, Library* kernel) {
  *function = kernel;
  return 0;
}

int cuLaunchKernel(Library* kernel, unsigned /*columns*/, unsigned rows, unsigned /*planes*/,
                   unsigned /*x*/, unsigned /*y*/, unsigned /*z*/, unsigned /*shared*/,
                   void* stream, const Part* const* arguments, void** /*extra*/) {
  const std::lock_guard lock(kernel->mutex);
  std::span<uint8_t>& staging = kernel->staging_by_stream[word(stream)];
  for (const Part& part : std::span(arguments[0], rows)) {
    if (staging.size() < part.size) {
      const Word size = std::max<Word>(part.size, 2 * staging.size());
      uint8_t* bytes = nullptr;
      if (const int code = cuMemHostAlloc(word(&bytes), size, 0, 0, 0)) return code;
      staging = kernel->pinned.emplace_back(bytes, size);
    }
    if (const int code = cuMemcpyAsync(staging.data(), part.address, part.size, stream))
      return code;
    auto* job = new Comparison{part, staging.data()};
    if (const int code =
            cuLaunchHostFunc(word(stream), reinterpret_cast<Word>(&compare), word(job), 0, 0)) {
      delete job;
      return code;
    }
  }
  return 0;
}

}  // extern "C"

#include "host_pages.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <cerrno>
#include <lamina/plugin.hpp>
#include <system_error>

#include "address_space.hpp"

namespace lamina::host {
namespace {

// A GPU's, so that a replay on this driver predicts the footprint there.
constexpr uint64_t kGranularity = 2 * kMiB;
constexpr uint64_t kFileSize = uint64_t{1} << 62;
// A page's span is an offset into the file; any handle but 0 will do.
constexpr uint64_t kFileHandle = 1;

lamina_status_t system_failure(const char* call) {
  const int error = errno;
  if (error == ENOMEM) return LAMINA_OUT_OF_MEMORY;
  return fail(LAMINA_DEVICE_ERROR, call, ": ", std::generic_category().message(error));
}

// Within a reserved range a mapping takes neither memory nor addresses, so only their count is
// left.
lamina_status_t mapping_failure() {
  if (errno != ENOMEM) return system_failure("mmap");
  return fail(LAMINA_OUT_OF_HOST_MEMORY,
              "out of mappings: the process has as many as vm.max_map_count allows; raise that, or "
              "use larger pages or mode=slabs");
}

int open_page_file() {
  // Growing a file past this limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < kFileSize) return -1;
  const int file = memfd_create("lamina-pages", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, kFileSize) == 0) return file;
  close(file);
  return -1;
}

}  // namespace

HostPages::HostPages(uint32_t memory_type) : memory_type_(memory_type), file_(open_page_file()) {}

HostPages::~HostPages() {
  if (file_ >= 0) close(file_);
}

lamina_capability_t HostPages::capability() {
  static constexpr lamina_virtual_memory_table_t kTable = {sizeof(kTable),
                                                           slot<&HostPages::query_pages>,
                                                           slot<&HostPages::reserve>,
                                                           slot<&HostPages::release>,
                                                           slot<&HostPages::map>,
                                                           slot<&HostPages::unmap>};
  return {file_ >= 0 ? &kTable : nullptr, this};
}

lamina_status_t HostPages::allocate(const lamina_request_t& request, lamina_block_t& out) {
  if (request.source != source() || request.heap != 0 || request.size % kGranularity != 0) {
    return fail(LAMINA_INVALID_ARGUMENT,
                "a page needs the source from `query_pages`, and a size in multiples of ",
                kGranularity);
  }
  const uint64_t offset = next_offset_.fetch_add(request.size);
  if (offset + request.size > kFileSize) return LAMINA_OUT_OF_MEMORY;
  out = {.span = {kFileHandle, offset, request.size}, .memory_type = memory_type_};
  return LAMINA_OK;
}

lamina_status_t HostPages::free(const lamina_block_t& page) {
  const int result =
      fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                static_cast<off_t>(page.span.offset), static_cast<off_t>(page.span.size));
  return result == 0 ? LAMINA_OK : system_failure("fallocate");
}

lamina_status_t HostPages::query_pages(uint32_t heap, lamina_pages_t* out_pages) {
  if (heap != 0) return fail(LAMINA_UNSUPPORTED, "only the device heap has pages");
  *out_pages = {source(), kGranularity, LAMINA_PAGES_PREFERRED | LAMINA_PAGES_MIXED_SIZES};
  return LAMINA_OK;
}

lamina_status_t HostPages::reserve(uint32_t heap, uint64_t size, lamina_block_t* out_range) {
  if (heap != 0) return fail(LAMINA_UNSUPPORTED, "only the device heap has pages");
  if (size == 0 || size > 4 * LAMINA_MAX_SIZE || size % kGranularity != 0) {
    return fail(LAMINA_INVALID_ARGUMENT, "a range's size must be a multiple of ", kGranularity);
  }
  void* address = map_anonymous(size, kGranularity, PROT_NONE);
  if (address == nullptr) return LAMINA_OUT_OF_MEMORY;
  *out_range = block_at(address, size, memory_type_);
  return LAMINA_OK;
}

lamina_status_t HostPages::release(const lamina_span_t* range) {
  return munmap(address_of(*range), range->size) == 0 ? LAMINA_OK : system_failure("munmap");
}

lamina_status_t HostPages::map(const lamina_span_t* target, const lamina_span_t* pages,
                               uint32_t count) {
  uint64_t covered = 0;
  for (const lamina_span_t& page : std::span(pages, count)) covered += page.size;
  if (covered != target->size) {
    return fail(LAMINA_INVALID_ARGUMENT, "the pages must cover the target exactly");
  }
  lamina_span_t mapped = slice(*target, 0, 0);
  for (const lamina_span_t& page : std::span(pages, count)) {
    if (mmap(address_of(mapped) + mapped.size, page.size, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_FIXED, file_, static_cast<off_t>(page.offset)) == MAP_FAILED) {
      const lamina_status_t status = mapping_failure();
      if (mapped.size != 0) unmap(&mapped);
      return status;
    }
    mapped.size += page.size;
  }
  return LAMINA_OK;
}

lamina_status_t HostPages::unmap(const lamina_span_t* target) {
  // Mapped over rather than unmapped, so that the addresses stay reserved.
  void* result = mmap(address_of(*target), target->size, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
  return result != MAP_FAILED ? LAMINA_OK : mapping_failure();
}

}  // namespace lamina::host

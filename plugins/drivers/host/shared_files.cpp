#include "shared_files.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include <lamina/plugin.hpp>

#include "address_space.hpp"

namespace lamina::host {

lamina_capability_t SharedFiles::capability() {
  static constexpr lamina_sharing_table_t kTable = {sizeof(kTable),
                                                    slot<&SharedFiles::export_span>};
  return {&kTable, this};
}

std::byte* SharedFiles::map(int descriptor, uint64_t offset, uint64_t size, uint64_t alignment,
                            Descriptor kept) {
  size = align_up(size, system_page_size());
  void* address = map_anonymous(size, alignment, PROT_NONE);
  if (address == nullptr) throw_system_failure("mmap");
  try {
    if (mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, descriptor,
             static_cast<off_t>(offset)) == MAP_FAILED) {
      throw_system_failure("mapping the descriptor");
    }
    const std::lock_guard lock(mutex_);
    files_.emplace(reinterpret_cast<uintptr_t>(address), File{std::move(kept), size});
  } catch (...) {
    munmap(address, size);
    throw;
  }
  return static_cast<std::byte*>(address);
}

void* SharedFiles::create(const lamina_request_t& request) {
  const uint64_t size = align_up(request.size, system_page_size());
  // Growing a file past this limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size) {
    throw Error(LAMINA_OUT_OF_RANGE, "an exportable block is a file, and `ulimit -f` allows only ",
                limit.rlim_cur, " bytes; raise it");
  }
  Descriptor file(memfd_create("lamina-shared", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const int number = file.get();
  // Sealed, so that no importer can crash the others by cutting the file short.
  if (number < 0 || ftruncate(number, static_cast<off_t>(size)) != 0 ||
      fcntl(number, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw_system_failure("making an exportable block's file");
  }
  return map(number, 0, size, request.alignment, std::move(file));
}

void* SharedFiles::import(const lamina_request_t& request) {
  const lamina_external_t& piece = *request.external;
  if (format_of(piece) != LAMINA_FORMAT_FILE) refuse_format(piece, "'" LAMINA_FORMAT_FILE "'");
  if (pieces_of(request).size() > 1) {
    throw Error(LAMINA_UNSUPPORTED, "files cannot be joined; import one at a time");
  }
  struct stat file {};
  if (fstat(piece.fd, &file) != 0) throw_system_failure("fstat");
  if (static_cast<uint64_t>(file.st_size) < piece.object_size) {
    throw Error(LAMINA_OUT_OF_RANGE, "the file is truncated: it has ", file.st_size,
                " bytes, and the handle says ", piece.object_size);
  }
  const uint64_t lead = piece.offset % system_page_size();
  return map(piece.fd, piece.offset - lead, lead + piece.size, request.alignment, {}) + lead;
}

void SharedFiles::release(const lamina_block_t& block) {
  const uint64_t start = block.span.handle - block.span.handle % system_page_size();
  const std::lock_guard lock(mutex_);
  const auto found = files_.find(start);
  munmap(reinterpret_cast<void*>(start), found->second.mapped_size);
  files_.erase(found);
}

lamina_status_t SharedFiles::export_span(const lamina_span_t* span, uint32_t types,
                                         lamina_external_t* out) {
  const std::lock_guard lock(mutex_);
  const auto found = files_.find(span->handle);
  if (found == files_.end() || found->second.descriptor.get() < 0 ||
      (types & LAMINA_EXTERNAL_FD) == 0) {
    return fail(LAMINA_UNSUPPORTED, "ordinary memory is shared only as a file descriptor, and ",
                "only if it was allocated with LAMINA_USAGE_SHARING_EXPORT");
  }
  const File& file = found->second;
  *out = {.type = LAMINA_EXTERNAL_FD,
          .fd = Descriptor::duplicate(file.descriptor.get()).release(),
          .size = span->size,
          .offset = span->offset,
          .object_size = file.mapped_size,
          .format = LAMINA_FORMAT_FILE};
  return LAMINA_OK;
}

}  // namespace lamina::host

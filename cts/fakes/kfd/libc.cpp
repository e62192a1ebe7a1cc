// The calls by which ROCr reaches the kernel. What is not meant for the GPU's driver passes
// through.
#undef _FORTIFY_SOURCE  // which would define `open` inline

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdarg>
#include <cstdio>

#include "device_files.hpp"
#include "ioctls.hpp"
#include "state.hpp"
#include "topology.hpp"

namespace lamina::kfd {
namespace {

constexpr std::string_view kRenderNode = "/dev/dri/renderD";

template <class Function>
Function* next_definition(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int open_path(std::string_view path, int flags, unsigned mode) {
  if (path == "/dev/kfd") return open_kfd();
  if (!path.starts_with(kRenderNode)) return system_open(path.data(), flags, mode);
  int minor = 0;
  std::from_chars(path.begin() + kRenderNode.size(), path.end(), minor);
  return open_render_node(minor);
}

FILE* open_topology(std::string_view path) {
  const std::string text = read_topology(std::string(path.substr(kTopologyFolder.size())));
  if (text.empty()) {
    errno = ENOENT;
    return nullptr;
  }
  FILE* file = fmemopen(nullptr, text.size() + 1, "w+");
  if (file == nullptr || std::fputs(text.c_str(), file) < 0 || std::fseek(file, 0, SEEK_SET) != 0) {
    die("cannot make a file in memory");
  }
  return file;
}

// What the kernel does when host addresses are unmapped or replaced. Needs the lock.
void forget_host_range(const void* address, size_t size) {
  const auto start = reinterpret_cast<uint64_t>(address);
  const uint64_t end = start + whole_pages(size);
  state().host_mappings.erase(start, end);
  for (PageTable& table : state().page_tables) table.unshare(start, end);
}

void* map(void* address, size_t size, int protection, int flags, int descriptor, uint64_t offset) {
  const bool has_file = (flags & MAP_ANONYMOUS) == 0;
  // Doorbells and registers, which nothing reads.
  if (has_file && is_kfd(descriptor)) {
    return map(address, size, protection, flags | MAP_ANONYMOUS, -1, 0);
  }
  const bool on_gpu = has_file && gpu_of_render_node(descriptor) >= 0;
  if (!on_gpu && (flags & MAP_FIXED) == 0) {
    return system_mmap(address, size, protection, flags, descriptor, offset);
  }

  const std::lock_guard lock(state().mutex);
  std::shared_ptr<Allocation> allocation;
  if (on_gpu) {
    allocation = state().memory.at_offset(offset);
    if (allocation == nullptr) {
      errno = EINVAL;
      return MAP_FAILED;
    }
    descriptor = allocation->descriptor;
    offset -= allocation->mmap_offset();
  }
  void* mapped = system_mmap(address, size, protection, flags, descriptor, offset);
  if (mapped == MAP_FAILED) return mapped;
  forget_host_range(mapped, size);
  const auto start = reinterpret_cast<uint64_t>(mapped);
  if (on_gpu) state().host_mappings.assign(start, start + whole_pages(size), allocation);
  return mapped;
}

}  // namespace
}  // namespace lamina::kfd

using namespace lamina::kfd;

#pragma GCC visibility push(default)
extern "C" {

int open(const char* path, int flags, ...) {
  const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  va_list rest;
  va_start(rest, flags);
  const unsigned mode = has_mode ? va_arg(rest, unsigned) : 0;
  va_end(rest);
  return open_path(path, flags, mode);
}

FILE* fopen(const char* path, const char* mode) {
  if (std::string_view(path).starts_with(kTopologyFolder)) return open_topology(path);
  return next_definition<FILE*(const char*, const char*)>("fopen")(path, mode);
}

DIR* opendir(const char* path) {
  const bool is_topology = std::string_view(path).starts_with(kTopologyFolder);
  return next_definition<DIR*(const char*)>("opendir")(is_topology ? node_folder().c_str() : path);
}

int ioctl(int descriptor, unsigned long request, ...) noexcept {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (!is_kfd(descriptor))
    return static_cast<int>(syscall(SYS_ioctl, descriptor, request, argument));
  const int error = serves_this_process() ? serve_ioctl(request, argument) : EBADF;
  if (error == 0) return 0;
  errno = error;
  return -1;
}

void* mmap(void* address, size_t size, int protection, int flags, int descriptor,
           off_t offset) noexcept {
  return (serves_this_process() ? map : system_mmap)(address, size, protection, flags, descriptor,
                                                     offset);
}

int munmap(void* address, size_t size) noexcept {
  if (!serves_this_process()) return system_munmap(address, size);
  const std::lock_guard lock(state().mutex);
  const int result = system_munmap(address, size);
  if (result == 0) forget_host_range(address, size);
  return result;
}

}  // extern "C"
#pragma GCC visibility pop

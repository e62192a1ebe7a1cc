#include "memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <sstream>

#include "abi.hpp"

namespace lamina::kfd {
namespace {

// The rest of a memfd's name is its GPU and its flags, so that another process can learn them.
constexpr std::string_view kName = "lamina-kfd-memory";
// Leaves the descriptors that `select` can take to the program.
constexpr int kFirstDescriptor = 1024;

}  // namespace

int Allocation::export_dmabuf() const { return fcntl(descriptor, F_DUPFD_CLOEXEC, 0); }

std::shared_ptr<Allocation> Memory::allocate(int gpu, uint32_t flags, uint64_t size) {
  const bool on_device = (flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM) != 0;
  if (size > (on_device ? free_bytes(gpu) : kHostBytes)) return nullptr;
  const std::string name =
      std::string(kName) + " " + std::to_string(gpu) + " " + std::to_string(flags);
  const int descriptor = memfd_create(name.c_str(), MFD_CLOEXEC);
  if (descriptor < 0 || ftruncate(descriptor, static_cast<off_t>(size)) != 0) {
    die("cannot make a memfd; each allocation needs a descriptor, so raise `ulimit -n`");
  }
  std::shared_ptr<Allocation> allocation = adopt(descriptor, gpu, flags, on_device);
  close(descriptor);
  return allocation;
}

std::shared_ptr<Allocation> Memory::import_dmabuf(int descriptor) {
  std::error_code error;
  std::istringstream link(
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), error));
  std::string name;
  int gpu = 0;
  uint32_t flags = 0;
  struct stat file {};
  if (!(link >> name >> gpu >> flags) || !name.ends_with(kName) || gpu >= settings().gpus ||
      fstat(descriptor, &file) != 0) {
    return nullptr;
  }
  const auto known = by_inode_.find(file.st_ino);
  return known != by_inode_.end() ? known->second.lock() : adopt(descriptor, gpu, flags, false);
}

std::shared_ptr<Allocation> Memory::at_offset(uint64_t mmap_offset) const {
  const auto found = by_number_.find(mmap_offset >> kOffsetBits);
  return found != by_number_.end() ? found->second.lock() : nullptr;
}

std::shared_ptr<Allocation> Memory::adopt(int descriptor, int gpu, uint32_t flags, bool counted) {
  struct stat file {};
  const int own = fcntl(descriptor, F_DUPFD_CLOEXEC, kFirstDescriptor);
  if (own < 0 || fstat(own, &file) != 0) {
    die("out of descriptors; each allocation needs one, so raise `ulimit -n`");
  }
  const auto size = static_cast<uint64_t>(file.st_size);
  void* bytes =
      system_mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, own, 0);
  if (bytes == MAP_FAILED) die("cannot map " + std::to_string(size) + " bytes");

  const uint64_t charge = counted ? size : 0;
  used_bytes_.at(gpu) += charge;
  const auto release = [this, charge](const Allocation* gone) {
    used_bytes_.at(gone->gpu) -= charge;
    by_number_.erase(gone->number);
    by_inode_.erase(gone->inode);
    system_munmap(gone->bytes, gone->size);
    close(gone->descriptor);
    delete gone;
  };
  std::shared_ptr<Allocation> allocation(new Allocation{static_cast<std::byte*>(bytes), size, gpu,
                                                        flags, own, file.st_ino, ++last_number_},
                                         release);
  by_number_[allocation->number] = allocation;
  by_inode_[allocation->inode] = allocation;
  return allocation;
}

}  // namespace lamina::kfd

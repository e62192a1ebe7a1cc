#include "sharing.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <cstdio>
#include <cstring>

#include "capture.hpp"
#include "memory.hpp"

namespace lamina::sim {
namespace {

constexpr int kDescriptorByValue = 70100000;

// What an IPC handle holds. The importer opens the exporter's own descriptor, so the handle goes
// stale when the memory is freed or its process ends.
struct Ticket {
  pid_t process;
  int descriptor;
  uint64_t inode;
};

std::string path_of(pid_t process, int descriptor) {
  return "/proc/" + std::to_string(process) + "/fd/" + std::to_string(descriptor);
}

// Zeroed if there is no such file.
struct stat describe_file(const std::string& path) {
  struct stat file {};
  return stat(path.c_str(), &file) == 0 ? file : decltype(file){};
}

uint64_t inode_of(int descriptor) { return describe_file(path_of(getpid(), descriptor)).st_ino; }

// The descriptor of the memory's file, or -1.
int file_of(Memory& memory) {
  if (memory.store.file() == nullptr) {
    const std::string name = "hip-simulator-" + std::to_string(memory.device);
    const int descriptor = memfd_create(name.c_str(), MFD_CLOEXEC);
    const bool sized = ftruncate(descriptor, static_cast<off_t>(memory.store.size())) == 0;
    auto file = SharedFile::map(descriptor, memory.store.size());
    if (!sized || file == nullptr) return -1;
    memory.store.move_into(std::move(file));
  }
  return memory.store.file()->descriptor();
}

// NULL unless `path` leads to a file that a simulator made.
std::shared_ptr<Memory> open_memory(const std::string& path) {
  std::array<char, 64> name{};
  constexpr std::string_view kPrefix = "/memfd:hip-simulator-";
  if (readlink(path.c_str(), name.data(), name.size() - 1) < 0) return nullptr;
  if (!std::string_view(name.data()).starts_with(kPrefix)) return nullptr;
  int device = -1;
  std::from_chars(name.data() + kPrefix.size(), name.end(), device);
  if (!is_device(device)) return nullptr;
  auto file = SharedFile::map(open(path.c_str(), O_RDWR | O_CLOEXEC),
                              static_cast<uint64_t>(describe_file(path).st_size));
  return file != nullptr ? std::make_shared<Memory>(device, std::move(file)) : nullptr;
}

hipError_t show_memory(RegionKind kind, std::shared_ptr<Memory> memory, void*& out) {
  Region* region = place_region(kind, memory->store.size(), kGranularity, memory->device);
  if (region == nullptr) return hipErrorOutOfMemory;
  region->memory = std::move(memory);
  out = pointer_to(region->address);
  return hipSuccess;
}

void require_descriptor_type(int type) {
  require(has_virtual_memory(), "the device has no virtual memory", hipErrorNotSupported);
  require(type == hipMemHandleTypePosixFileDescriptor, "the type must be a file descriptor");
}

}  // namespace

void require_descriptor_open(const Page& page) {
  require(page.imported_from < 0 ||
              inode_of(page.imported_from) == inode_of(page.memory->store.file()->descriptor()),
          "the page's descriptor was closed before it was made accessible");
}

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* pointer) {
  return enter(__func__, [&] {
    Region& region = find_allocation(pointer);
    require(region.kind == RegionKind::kDevice, "only memory from hipMalloc has an IPC handle");
    const int descriptor = file_of(*region.memory);
    if (descriptor < 0) return hipErrorOutOfMemory;
    region.has_ipc_handle = true;
    const Ticket ticket{getpid(), descriptor, inode_of(descriptor)};
    output(handle) = {};
    std::memcpy(handle->reserved, &ticket, sizeof(ticket));
    return hipSuccess;
  });
}

hipError_t hipIpcOpenMemHandle(void** pointer, hipIpcMemHandle_t handle, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == hipIpcMemLazyEnablePeerAccess, "the flags must ask for lazy peer access");
    require_no_capture();
    Ticket ticket{};
    std::memcpy(&ticket, handle.reserved, sizeof(ticket));
    if (ticket.process == getpid()) return hipErrorInvalidContext;
    const std::string path = path_of(ticket.process, ticket.descriptor);
    auto memory = describe_file(path).st_ino == ticket.inode ? open_memory(path) : nullptr;
    if (memory == nullptr) return hipErrorInvalidValue;
    return show_memory(RegionKind::kOpened, std::move(memory), output(pointer));
  });
}

hipError_t hipIpcCloseMemHandle(void* pointer) {
  return enter_release(__func__, pointer, [&] {
    require_no_capture();
    require(find_allocation(pointer).kind == RegionKind::kOpened,
            "the pointer is not from hipIpcOpenMemHandle");
    state().regions.erase(uint64_t{wait_until_unused(pointer).address});
    return hipSuccess;
  });
}

hipError_t hipMemExportToShareableHandle(void* descriptor, hipMemGenericAllocationHandle_t page,
                                         int type, unsigned long long flags) {
  return enter(__func__, [&] {
    require_descriptor_type(type);
    require(flags == 0, "the flags must be 0");
    int& out = output(static_cast<int*>(descriptor));
    const std::shared_ptr<Page> found = state().pages.get(page);
    require(found->exportable, "the page was not created with this handle type");
    // Without FD_CLOEXEC, which HIP does not promise.
    out = fcntl(file_of(*found->memory), F_DUPFD, 0);
    return out >= 0 ? hipSuccess : hipErrorOutOfMemory;
  });
}

hipError_t hipMemImportFromShareableHandle(hipMemGenericAllocationHandle_t* page, void* descriptor,
                                           int type) {
  return enter(__func__, [&] {
    require_descriptor_type(type);
    const bool by_value = address_of(descriptor) <= INT32_MAX;
    require(by_value == (state().config.version >= kDescriptorByValue),
            "HIP takes the descriptor's address up to 7.0, and its value from 7.1");
    auto made = std::make_shared<Page>();
    made->imported_from =
        by_value ? static_cast<int>(address_of(descriptor)) : *static_cast<int*>(descriptor);
    made->memory = open_memory(path_of(getpid(), made->imported_from));
    if (made->memory == nullptr) return hipErrorInvalidValue;
    if (has_fault(kImportedPagesAreLost)) made->rocr_references = 1;
    output(page) = state().pages.add(std::move(made));
    return hipSuccess;
  });
}

// Any file that maps stands for another API's memory. The descriptor stays the caller's.
hipError_t hipImportExternalMemory(hipExternalMemory_t* memory,
                                   const hipExternalMemoryHandleDesc* description) {
  return enter(__func__, [&] {
    require(output(description).type == hipExternalMemoryHandleTypeOpaqueFd,
            "the type must be an opaque descriptor");
    require(description->size > 0, "the size is 0");
    require(description->flags <= hipExternalMemoryDedicated, "unknown flags");
    auto file =
        SharedFile::map(fcntl(description->handle[0], F_DUPFD_CLOEXEC, 0), description->size);
    if (file == nullptr) return hipErrorOutOfMemory;  // HIP's answer, whatever the cause
    auto made = std::make_shared<ExternalMemory>();
    made->memory = std::make_shared<Memory>(current_device(), std::move(file));
    output(memory) = state().externals.add(std::move(made));
    return hipSuccess;
  });
}

hipError_t hipExternalMemoryGetMappedBuffer(void** pointer, hipExternalMemory_t memory,
                                            const hipExternalMemoryBufferDesc* description) {
  return enter(__func__, [&] {
    const std::shared_ptr<Memory> found = state().externals.get(memory)->memory;
    require(output(description).offset == 0 && description->size == found->store.size() &&
                description->flags == 0,
            "the simulator maps external memory only whole, and with no flags");
    return show_memory(RegionKind::kDevice, found, output(pointer));
  });
}

hipError_t hipDestroyExternalMemory(hipExternalMemory_t memory) {
  return enter_release(__func__, memory, [&] {
    state().externals.remove(memory);
    return hipSuccess;
  });
}

}  // namespace lamina::sim

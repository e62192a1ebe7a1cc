#include "ioctls.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <span>

#include "state.hpp"

namespace lamina::kfd {
namespace {

// Converts to whichever struct the callee takes.
struct Argument {
  template <class T>
  operator T&() const {  // NOLINT(google-explicit-constructor)
    return *static_cast<T*>(pointer);
  }
  void* pointer;
};

int get_version(kfd_ioctl_get_version_args& arguments) {
  arguments = {kMajorVersion, kMinorVersion};
  return 0;
}

// A negative value only asks. The GPUs cannot retry a page fault.
int set_xnack_mode(kfd_ioctl_set_xnack_mode_args& arguments) {
  if (arguments.xnack_enabled > 0) return EPERM;
  arguments.xnack_enabled = 0;
  return 0;
}

int get_clock_counters(kfd_ioctl_get_clock_counters_args& arguments) {
  arguments.gpu_clock_counter = gpu_ticks();
  arguments.cpu_clock_counter = now_ns();
  arguments.system_clock_counter = arguments.cpu_clock_counter;
  arguments.system_clock_freq = 1'000'000'000;
  return 0;
}

int get_apertures(kfd_ioctl_get_process_apertures_new_args& arguments) {
  constexpr uint64_t kLocalShare = uint64_t{1} << 48;
  constexpr uint64_t kScratch = uint64_t{2} << 48;
  const auto gpus = static_cast<uint32_t>(settings().gpus);
  auto* out =
      reinterpret_cast<kfd_process_device_apertures*>(arguments.kfd_process_device_apertures_ptr);
  for (uint32_t gpu = 0; gpu < std::min(gpus, arguments.num_of_nodes); ++gpu) {
    out[gpu] = {.lds_base = kLocalShare,
                .lds_limit = kLocalShare + UINT32_MAX,
                .scratch_base = kScratch,
                .scratch_limit = kScratch + UINT32_MAX,
                .gpuvm_base = uint64_t{1} << 16,
                .gpuvm_limit = (uint64_t{1} << 47) - 1,
                .gpu_id = kFirstGpuId + gpu};
  }
  arguments.num_of_nodes = gpus;
  return 0;
}

int get_available_memory(kfd_ioctl_get_available_memory_args& arguments) {
  constexpr uint64_t kStep = 2 << 20;  // the kernel rounds down likewise
  arguments.available = state().memory.free_bytes(gpu_of(arguments.gpu_id)) / kStep * kStep;
  return 0;
}

// Setting any attribute opens a range of the host's memory to every GPU. Nothing migrates.
int shared_virtual_memory(kfd_ioctl_svm_args& arguments) {
  if (arguments.op == KFD_IOCTL_SVM_OP_GET_ATTR) {
    for (kfd_ioctl_svm_attribute& attribute : std::span(&arguments.attrs[0], arguments.nattr)) {
      if (attribute.type != KFD_IOCTL_SVM_ATTR_ACCESS) attribute.value = 0;
    }
    return 0;
  }
  const uint64_t start = arguments.start_addr;
  const bool is_mapped = msync(reinterpret_cast<void*>(start), arguments.size, MS_ASYNC) == 0;
  if (!is_mapped) return EFAULT;
  for (PageTable& table : state().page_tables) table.share(start, start + arguments.size);
  return 0;
}

}  // namespace

// Only the number is compared, because the size in a request grows with the interface.
int serve_ioctl(unsigned long request, void* argument) {
  const Argument arguments{argument};
  // Several requests have nothing but an id or a handle.
  const auto id = [&] { return *static_cast<uint32_t*>(argument); };
  State& all = state();
  std::unique_lock lock(all.mutex);
  switch (_IOC_NR(request)) {
    case _IOC_NR(AMDKFD_IOC_GET_VERSION):
      return get_version(arguments);
    case _IOC_NR(AMDKFD_IOC_SET_XNACK_MODE):
      return set_xnack_mode(arguments);
    case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS):
      return get_clock_counters(arguments);
    case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW):
      return get_apertures(arguments);
    case _IOC_NR(AMDKFD_IOC_AVAILABLE_MEMORY):
      return get_available_memory(arguments);
    case _IOC_NR(AMDKFD_IOC_SVM):
      return shared_virtual_memory(arguments);

    case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU):
      return all.buffers.allocate(arguments);
    case _IOC_NR(AMDKFD_IOC_FREE_MEMORY_OF_GPU):
      return all.buffers.free(*static_cast<uint64_t*>(argument));
    case _IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU):
      return all.buffers.map(arguments);
    case _IOC_NR(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU):
      return all.buffers.unmap(arguments);
    case kExportDmabuf:
      return all.buffers.export_dmabuf(arguments);
    case _IOC_NR(AMDKFD_IOC_GET_DMABUF_INFO):
      return Buffers::describe_dmabuf(arguments);
    case _IOC_NR(AMDKFD_IOC_IMPORT_DMABUF):
      return all.buffers.import_dmabuf(arguments);
    case kIpcExport:
      return all.buffers.export_ipc(arguments);
    case kIpcImport:
      return all.buffers.import_ipc(arguments);

    case _IOC_NR(AMDKFD_IOC_CREATE_EVENT):
      return all.events.create(arguments);
    case _IOC_NR(AMDKFD_IOC_DESTROY_EVENT):
      return all.events.destroy(id());
    case _IOC_NR(AMDKFD_IOC_SET_EVENT):
      return all.events.set(id());
    case _IOC_NR(AMDKFD_IOC_RESET_EVENT):
      return all.events.reset(id());
    case _IOC_NR(AMDKFD_IOC_WAIT_EVENTS):
      return all.events.wait(lock, arguments);

    case _IOC_NR(AMDKFD_IOC_CREATE_QUEUE):
      return create_queue(arguments);
    case _IOC_NR(AMDKFD_IOC_DESTROY_QUEUE):
      return destroy_queue(id());

    // These set up hardware that is not there.
    case _IOC_NR(AMDKFD_IOC_ACQUIRE_VM):
    case _IOC_NR(AMDKFD_IOC_SET_MEMORY_POLICY):
    case _IOC_NR(AMDKFD_IOC_SET_SCRATCH_BACKING_VA):
    case _IOC_NR(AMDKFD_IOC_SET_TRAP_HANDLER):
    case _IOC_NR(AMDKFD_IOC_UPDATE_QUEUE):
    case _IOC_NR(AMDKFD_IOC_SET_CU_MASK):
    case _IOC_NR(AMDKFD_IOC_GET_TILE_CONFIG):
    case kRuntimeEnable:
      return 0;
    default:
      return EINVAL;
  }
}

}  // namespace lamina::kfd

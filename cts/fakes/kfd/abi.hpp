// The kernel driver's interface: the system's headers, and the few calls that older ones lack.
#pragma once

#include <linux/kfd_ioctl.h>

#include <array>
#include <cstdint>

namespace lamina::kfd {

// The version of the interface that the stand-in claims.
constexpr uint32_t kMajorVersion = 1;
constexpr uint32_t kMinorVersion = 17;

constexpr uint64_t kPageSize = 4096;
constexpr uint32_t kFirstGpuId = 1000;
constexpr int kFirstRenderMinor = 128;

// The top bits of an offset into /dev/kfd say what is being mapped.
constexpr uint64_t kDoorbellOffset = uint64_t{3} << 62;
constexpr uint64_t kEventPageOffset = uint64_t{2} << 62;

constexpr unsigned kExportDmabuf = 0x24;
constexpr unsigned kRuntimeEnable = 0x25;
struct ExportDmabuf {
  uint64_t handle;
  uint32_t flags;
  uint32_t descriptor;
};

// Only AMD's out-of-tree driver has these two. ROCr's legacy IPC uses them.
constexpr unsigned kIpcImport = 0x80;
constexpr unsigned kIpcExport = 0x81;
using IpcToken = std::array<uint32_t, 4>;
struct IpcExport {
  uint64_t handle;
  IpcToken token;
  uint32_t gpu_id;
  uint32_t flags;
};
struct IpcImport {
  uint64_t handle;
  uint64_t address;
  uint64_t mmap_offset;
  IpcToken token;
  uint32_t gpu_id;
  uint32_t flags;
};

// For a signal event, the record starts with the age at which the waiter last saw it.
inline uint64_t& last_seen_age(kfd_event_data& data) { return reinterpret_cast<uint64_t&>(data); }

constexpr uint64_t whole_pages(uint64_t size) { return (size + kPageSize - 1) & ~(kPageSize - 1); }

}  // namespace lamina::kfd

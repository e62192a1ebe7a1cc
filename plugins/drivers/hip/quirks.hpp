// What is wrong with each version of HIP. docs/reference/drivers.md says what the user sees of it.
// Versions 6.3.3, 6.4.3 and 7.2.4 are tested. The rest is from HIP's changelog, source and reports.
#pragma once

namespace lamina::hip {

// The runtime's version is major * 10^7 + minor * 10^5 + build. The build is not the patch level of
// ROCm, and ROCm 10.0 reports 7.15.
constexpr int version_of(int major, int minor, int build = 0) {
  return major * 10'000'000 + minor * 100'000 + build;
}

inline constexpr int kOldestVersion = version_of(6, 0);  // the ABI changed here
inline constexpr int kRocm642 = version_of(6, 4, 43484);

struct Quirks {
  // hipMemRelease frees nothing. Pages are switched off.
  bool released_pages_are_lost;
  // ROCr's shutdown crashes if a page is still mapped. An extra reference keeps it from running.
  bool shutdown_crashes_on_mappings;
  // HIP never releases ROCr's handle of an imported page, so the driver does.
  bool imported_pages_are_lost;
  // ROCr maps each page on the host too, and leaves that mapping after an unmap, where it keeps the
  // memory in use. The driver replaces it. HIP's pools unmap out of the driver's reach, so they are
  // made exportable, which makes them allocate plain memory.
  bool unmap_leaves_host_mapping;
  // Unless ROCr is in its legacy IPC mode, memory that has had an IPC handle survives hipFree.
  // The driver keeps it, counts it as held, and serves later requests of its kind from it.
  bool ipc_memory_is_lost;
  // hipMemImportFromShareableHandle takes the address of a descriptor instead of its value.
  bool imports_descriptor_by_address;
};

constexpr Quirks quirks_of(int version) {
  const auto in = [&](int first, int end) { return version >= first && version < end; };
  return {
      .released_pages_are_lost = version < kRocm642,
      .shutdown_crashes_on_mappings = version < version_of(7, 1),
      .imported_pages_are_lost = version < version_of(7, 1),
      .unmap_leaves_host_mapping = in(version_of(7, 1), version_of(7, 14)),
      .ipc_memory_is_lost = in(version_of(7, 2), version_of(7, 14)),
      .imports_descriptor_by_address = version < version_of(7, 1),
  };
}

}  // namespace lamina::hip

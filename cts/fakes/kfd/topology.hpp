// The files in sysfs that describe the machine. Node 0 is the CPU, and the rest are GPUs, each with
// PCIe to the CPU and xGMI to the others.
#pragma once

#include <string>
#include <string_view>

namespace lamina::kfd {

constexpr std::string_view kTopologyFolder = "/sys/devices/virtual/kfd/kfd/topology/";

// The text of the file at `path` within that folder, or nothing if there is none.
std::string read_topology(const std::string& path);
// A real folder that has an entry for each node. ROCr only counts them.
std::string node_folder();

}  // namespace lamina::kfd

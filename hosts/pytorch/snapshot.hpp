// A device's memory in the form of PyTorch's snapshots.
#pragma once

#include "device.hpp"

namespace lamina::pytorch {

// In order of address. Blocks tile each segment.
std::vector<SegmentInfo> describe_segments(Device& device);

// The chain reports no mapping or unmapping, but viewers need a segment around every block of the
// past. This ends `trace` with an unmap for each stretch that had blocks and has no memory now.
void account_for_unmapped(const std::vector<SegmentInfo>& segments, std::vector<TraceEntry>& trace);

}  // namespace lamina::pytorch

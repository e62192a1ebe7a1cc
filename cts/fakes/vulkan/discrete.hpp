// The limits of the card that discrete.cpp pretends to be. LAMINA_DISCRETE_VARIANT changes it:
//   unbudgeted  the budget is the heap's size
//   sharing     it has descriptors and imports of host memory
//   awkward     its only coherent memory is the device's, no buffer in that can have a descriptor,
//               and it imports only pages of kLargePage
//   refusing    it lists the extensions of `sharing`, but no buffer can use their handles
#pragma once

#include <lamina/block.hpp>

namespace lamina::test::discrete {

inline constexpr uint64_t kAtom = 256;
inline constexpr uint32_t kMostAllocations = 500;
inline constexpr uint64_t kHeapSize = 64 * kGiB;
inline constexpr uint64_t kBudget = kGiB;  // of each heap
inline constexpr uint64_t kLargestBuffer = 2 * kGiB - 4 * kMiB - 4;
inline constexpr uint64_t kLargePage = 64 * kKiB;

}  // namespace lamina::test::discrete

// Size-prefixed structs from libraries that may be older or newer than this one (R1).
#pragma once

#include <algorithm>
#include <cstring>

namespace lamina::loader {

// A full-length copy, with zeros for what `theirs` lacks. NULL gives all zeros.
template <class T>
T read_sized(const T* theirs) {
  T ours{};
  if (theirs != nullptr) {
    std::memcpy(&ours, theirs, std::min<size_t>(theirs->struct_size, sizeof(T)));
  }
  ours.struct_size = sizeof(T);
  return ours;
}

// Fills as much of `theirs` as it has room for, and leaves its size at what was filled.
template <class T>
void write_sized(T ours, T* theirs) {
  ours.struct_size = std::min<size_t>(theirs->struct_size, sizeof(T));
  std::memcpy(theirs, &ours, ours.struct_size);
}

}  // namespace lamina::loader

// The standard maps, on bookkeeping memory: `HashMap<int, int> map(host_memory);`.
#pragma once

#include <lamina/host_memory.hpp>
#include <map>
#include <unordered_map>

namespace lamina {

template <class Key, class Value>
using OrderedMap = std::map<Key, Value, std::less<>, StlAllocator<std::pair<const Key, Value>>>;

template <class Key, class Value>
using HashMap = std::unordered_map<Key, Value, std::hash<Key>, std::equal_to<Key>,
                                   StlAllocator<std::pair<const Key, Value>>>;

}  // namespace lamina

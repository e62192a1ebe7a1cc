// Compile-time comparison of our declarations with a vendor's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gpu/abi.hpp"

namespace lamina::abi {

template <class T>
concept Complete = requires {
  sizeof(T);
};
template <class T>
concept Number = std::is_integral_v<T> || std::is_enum_v<T>;

template <class Ours, class Theirs>
constexpr bool same();

template <class Ours, class Theirs>
inline constexpr bool kSameFunction = false;
template <class OurResult, class... Ours, class TheirResult, class... Theirs>
requires(sizeof...(Ours) == sizeof...(Theirs)) inline constexpr bool kSameFunction<
    OurResult(Ours...), TheirResult(Theirs...)> = same<OurResult, TheirResult>() &&
                                                  (same<Ours, Theirs>() && ...);

// Whether a value of one type can be passed as the other. Structs are compared by size here, and
// by field with SAME_FIELD.
template <class Ours, class Theirs>
constexpr bool same() {
  if constexpr (std::is_void_v<Ours>) {
    return !Complete<Theirs> && !std::is_function_v<Theirs>;  // a handle, or bytes
  } else if constexpr (std::is_function_v<Ours>) {
    return kSameFunction<Ours, Theirs>;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return same<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else if constexpr (std::is_pointer_v<Ours>) {
    // CUDA holds addresses and page handles in this type, which size_t is not.
    return std::is_void_v<std::remove_pointer_t<Ours>> &&
           std::is_same_v<Theirs, unsigned long long>;
  } else if constexpr (!Complete<Theirs> || std::is_pointer_v<Theirs>) {
    return false;
  } else {
    return Number<Ours> == Number<Theirs> && sizeof(Ours) == sizeof(Theirs);
  }
}

static_assert(same<int(void**, size_t), int(unsigned long long*, size_t)>());
static_assert(!same<int(void*, size_t), int(size_t, void*)>());
static_assert(!same<int(void*), int(void*, unsigned)>());
static_assert(!same<int(int*), int(size_t*)>());
static_assert(!same<int(void*), int(void**)>());
static_assert(!same<int(), const char*()>());

template <class Result, class... Parameters>
auto signature(Symbol<Result, Parameters...>) -> Result (*)(Parameters...);

}  // namespace lamina::abi

#define SAME_VALUE(ours, theirs) \
  static_assert(static_cast<int64_t>(ours) == static_cast<int64_t>(theirs), #theirs)
#define SAME_SIZE(Ours, Theirs) static_assert(sizeof(Ours) == sizeof(Theirs), #Theirs)
#define SAME_FIELD(Ours, our_field, Theirs, their_field)                      \
  static_assert(offsetof(Ours, our_field) == offsetof(Theirs, their_field) && \
                    sizeof(Ours::our_field) == sizeof(Theirs::their_field),   \
                #Theirs "::" #their_field)
#define SAME_FUNCTION(Ours, theirs) \
  static_assert(lamina::abi::same<Ours, decltype(&(theirs))>(), #theirs)
// For a vendor's list of symbols.
#define SAME_SYMBOL(need, symbol, function) \
  SAME_FUNCTION(decltype(lamina::abi::signature(function)), symbol);

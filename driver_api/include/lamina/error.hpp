// This library's copy of the loader's table, and errors on both sides of the C boundary.
#pragma once

#include <lamina/lamina.h>

#include <array>
#include <exception>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace lamina {

namespace detail {
// Hidden, so that no two libraries ever share it.
[[gnu::visibility("hidden")]] inline const lamina_api_t* api_table = nullptr;

template <class Part>
void append(std::string& out, const Part& part) {
  if constexpr (std::is_arithmetic_v<Part> && !std::is_same_v<Part, char>) {
    out += std::to_string(part);
  } else {
    out += part;
  }
}
}  // namespace detail

// Called by LAMINA_PLUGIN and by host.hpp. A host that uses dlopen calls it itself.
inline void use_api(const lamina_api_t* table) {
  if (detail::api_table != table) detail::api_table = table;
}

inline const lamina_api_t& api() { return *detail::api_table; }

// Joins strings and numbers.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string out;
  (detail::append(out, parts), ...);
  return out;
}

inline std::string format_size(uint64_t bytes) {
  std::array<char, 32> text{};
  api().format_size(bytes, text.data(), text.size());
  return text.data();
}

// Never leaves the library that threw it: see `guard`.
class Error : public std::exception {
 public:
  template <class... Parts>
  explicit Error(lamina_status_t status, const Parts&... parts)
      : status_(status), message_(concat(parts...)) {}

  lamina_status_t status() const noexcept { return status_; }
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  lamina_status_t status_;
  std::string message_;
};

namespace detail {
// Kept out of `check`, which is then small enough to be inlined.
[[noreturn, gnu::noinline, gnu::visibility("hidden")]] inline void throw_last_error(
    lamina_status_t status) {
  throw Error(status, api().last_error());
}
}  // namespace detail

// Turns the failure of a C call into an Error.
inline void check(lamina_status_t status) {
  if (status != LAMINA_OK) detail::throw_last_error(status);
}

// Runs `body`, which returns a status or nothing, and turns its exceptions into a status.
template <class Body>
lamina_status_t guard(Body&& body) noexcept {
  try {
    if constexpr (std::is_void_v<std::invoke_result_t<Body>>) {
      std::forward<Body>(body)();
      return LAMINA_OK;
    } else {
      return std::forward<Body>(body)();
    }
  } catch (const Error& error) {
    return api().fail(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return api().fail(LAMINA_OUT_OF_HOST_MEMORY, "out of host memory for Lamina's bookkeeping");
  } catch (const std::exception& error) {
    return api().fail(LAMINA_INTERNAL, error.what());
  } catch (...) {
    return api().fail(LAMINA_INTERNAL, "an exception was thrown that is no std::exception");
  }
}

// Records the cause of a failure, and returns `status`.
template <class... Parts>
[[gnu::cold]] lamina_status_t fail(lamina_status_t status, const Parts&... parts) noexcept {
  return guard([&] { return api().fail(status, concat(parts...).c_str()); });
}

// For work that goes on after a failure, and reports the first.
inline void keep_first(lamina_status_t& first, lamina_status_t next) {
  if (first == LAMINA_OK) first = next;
}

}  // namespace lamina

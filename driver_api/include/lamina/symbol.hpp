// Calling a function of a vendor's library without the vendor's headers.
#pragma once

namespace lamina {

// `library_bind` fills in `address`. The parameters need match the vendor's types in layout only.
template <class Result, class... Parameters>
struct Symbol {
  explicit operator bool() const { return address != nullptr; }

#if defined(__clang__)
  __attribute__((no_sanitize("function")))
#endif
  Result
  operator()(Parameters... arguments) const {
    return reinterpret_cast<Result (*)(Parameters...)>(address)(arguments...);
  }

  void* address = nullptr;
  const char* name = "";
};

}  // namespace lamina

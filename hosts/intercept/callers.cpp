#include "callers.hpp"

#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

namespace lamina::intercept {
namespace {

enum class Role { kOther, kCollective, kForwarder };

Role role_of_file(std::string_view path) {
  const std::string_view file = path.substr(path.rfind('/') + 1);
  if (file.starts_with("libnccl") || file.starts_with("librccl")) return Role::kCollective;
  const bool forwards = file.starts_with("libcudart") || file.starts_with("liblamina-preload");
  return forwards ? Role::kForwarder : Role::kOther;
}

// Where the code of the libraries with a role lies. It has no destructor, so it works during exit.
class CodeMap {
 public:
  // Reads the list of libraries only if it has changed.
  void refresh() {
    is_first_object_ = true;
    dl_iterate_phdr([](dl_phdr_info* object, size_t /*size*/,
                       void* self) { return static_cast<CodeMap*>(self)->visit(*object) ? 0 : 1; },
                    this);
  }

  bool has_collective() const { return has_collective_; }

  Role role_at(const void* code) const {
    for (const Range& range : std::span(ranges_.data(), count_)) {
      if (reinterpret_cast<uintptr_t>(code) - range.start < range.size) return range.role;
    }
    return Role::kOther;
  }

 private:
  struct Range {
    uintptr_t start;
    uintptr_t size;
    Role role;
  };

  // Returns whether to go on.
  bool visit(const dl_phdr_info& object) {
    if (is_first_object_) {
      if (object.dlpi_adds + object.dlpi_subs == changes_) return false;
      *this = {};
      changes_ = object.dlpi_adds + object.dlpi_subs;
    }
    const Role role = role_of_file(object.dlpi_name);
    if (role == Role::kOther) return true;
    has_collective_ = has_collective_ || role == Role::kCollective;
    for (const auto& segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
      if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0 && count_ < ranges_.size()) {
        ranges_[count_++] = {object.dlpi_addr + segment.p_vaddr, segment.p_memsz, role};
      }
    }
    return true;
  }

  std::array<Range, 32> ranges_{};
  size_t count_ = 0;
  uint64_t changes_ = 0;
  bool is_first_object_ = false;
  bool has_collective_ = false;
};

}  // namespace

bool is_collective_library(const void* caller) {
  thread_local CodeMap code;
  code.refresh();
  if (!code.has_collective()) return false;
  if (const Role role = code.role_at(caller); role != Role::kForwarder) {
    return role == Role::kCollective;
  }
  std::array<void*, 24> frames{};
  const auto end = frames.begin() + backtrace(frames.data(), frames.size());
  const auto origin = std::find_if(std::find(frames.begin(), end, caller), end, [](void* frame) {
    return code.role_at(frame) != Role::kForwarder;
  });
  return origin != end && code.role_at(*origin) == Role::kCollective;
}

}  // namespace lamina::intercept

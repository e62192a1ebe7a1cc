#include "gpu/runtime.hpp"

namespace lamina::gpu {

void Runtime::select(uint32_t device) {
  if (device >= device_count()) {
    throw Error(LAMINA_UNAVAILABLE, "there is no device ", device, ": ", title(), " sees ",
                device_count_, "; choose one from 0 to ", device_count_ - 1);
  }
  ordinal_ = static_cast<int>(device);
  open_device();
}

bool Runtime::may_have_room(uint64_t size) const {
  if (traits_.free_may_be_too_low) return true;
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check(call(calls_.memory_info, &free_bytes, &total_bytes));
  return size <= free_bytes;
}

std::string Runtime::describe_failure(const char* function, int code) const {
  const char* name = error_name(code);
  return concat(function, " failed with ", name != nullptr ? name : "an error", " (", code, ")");
}

std::string Runtime::origin() const {
  return concat(title(), " (", api().library_path(library_), ")");
}

bool Runtime::has_attribute(int attribute) const {
  int value = 0;
  check(call(calls_.device_attribute, &value, attribute, native_device_));
  return value != 0;
}

bool Runtime::has_pool_calls() const {
  return calls_.pool_create && calls_.pool_destroy && calls_.pool_set_attribute &&
         calls_.pool_get_attribute && calls_.pool_trim && calls_.pool_allocate && calls_.pool_free;
}

bool Runtime::has_page_calls() const {
  return calls_.page_granularity && calls_.page_create && calls_.page_release &&
         calls_.address_reserve && calls_.address_free && calls_.map && calls_.unmap &&
         calls_.set_access;
}

bool Runtime::has_external_calls() const {
  return calls_.external_import && calls_.external_map && calls_.external_destroy;
}

lamina_status_t Runtime::failure(const char* function, int code) const {
  clear_error();
  const lamina_status_t status = code == kErrorOutOfMemory    ? LAMINA_OUT_OF_MEMORY
                                 : code == kErrorNotSupported ? LAMINA_UNSUPPORTED
                                                              : LAMINA_DEVICE_ERROR;
  return guard([&] { return fail(status, describe_failure(function, code), " on ", title()); });
}

Scope::Scope(const Runtime& runtime, Mode mode, const void* stream)
    : runtime_(runtime),
      status_(runtime.means_other_context(stream) ? LAMINA_OK : runtime.enter(entry_)) {
  if (mode != kRelaxed || status_ != LAMINA_OK) return;
  status_ = runtime.call(runtime.calls().exchange_capture_mode, &capture_mode_);
  relaxed_ = status_ == LAMINA_OK;
}

Scope::~Scope() {
  if (relaxed_ && runtime_.calls().exchange_capture_mode(&capture_mode_) != kSuccess) {
    runtime_.clear_error();
  }
  if (entry_.switched) runtime_.leave(entry_);
}

}  // namespace lamina::gpu

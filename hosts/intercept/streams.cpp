#include "streams.hpp"

namespace lamina::intercept {

StreamUse Streams::use(void* native) {
  if (!is_built_in(native)) {
    const std::lock_guard lock(mutex_);
    if (const auto known = registered_.find(native); known != registered_.end()) {
      return {known->second.device, known->second.stream, /*is_borrowed=*/false};
    }
  }
  const int ordinal = vendor_.device_of_stream(native);
  Device* device = devices_.is_serving() ? devices_.open(ordinal) : devices_.find(ordinal);
  if (device == nullptr) return {};
  lamina_stream_t* stream = nullptr;
  if (is_built_in(native)) {
    check(api().stream_borrow(device->chain().get(), native, &stream));
    return {device, stream, /*is_borrowed=*/true};
  }
  check(api().stream_register(device->chain().get(), native, &stream));
  std::unique_lock lock(mutex_);
  const bool is_first = registered_.emplace(native, Registration{device, stream, native}).second;
  lock.unlock();
  if (!is_first) api().stream_close(stream);
  return {device, stream, /*is_borrowed=*/false};
}

int Streams::destroy(void* native) {
  std::unique_lock lock(mutex_);
  const bool began_capture = !is_built_in(native) && captures_.contains(key_of(native));
  const auto entry = registered_.extract(native);
  lock.unlock();
  if (void* graph = nullptr; began_capture && end_capture(native, &graph) == kSuccess) {
    vendor_.real.destroy_graph(graph);
  }
  if (entry.empty()) return vendor_.real.destroy_stream(native);

  if (vendor_.traits.always_waits) api().fence_wait(api().fence_mark(entry.mapped().stream));
  lock.lock();
  retired_.push_back(entry.mapped());
  lock.unlock();
  destroy_finished();
  return kSuccess;
}

void Streams::destroy_finished() {
  std::unique_lock lock(mutex_);
  std::vector<Registration> retired = std::exchange(retired_, {});
  lock.unlock();
  std::erase_if(retired, [&](const Registration& each) {
    const bool is_gone =
        api().fence_order(api().fence_mark(each.stream), LAMINA_HOST_STREAM) != LAMINA_NOT_READY &&
        api().stream_close(each.stream) != LAMINA_FAILED_PRECONDITION;
    if (is_gone) vendor_.real.destroy_stream(each.native);
    return is_gone;
  });
  lock.lock();
  retired_.insert(retired_.end(), retired.begin(), retired.end());
}

void Streams::close_all_of(const Device& device) {
  std::vector<lamina_stream_t*> streams;
  const auto take = [&](const Registration& each) {
    if (each.device == &device) streams.push_back(each.stream);
    return each.device == &device;
  };
  std::unique_lock lock(mutex_);
  std::erase_if(registered_, [&](const auto& entry) { return take(entry.second); });
  std::erase_if(retired_, take);
  lock.unlock();
  for (lamina_stream_t* stream : streams) api().stream_close(stream);
}

Streams::CaptureKey Streams::key_of(void* native) {
  return {native, is_built_in(native) ? std::this_thread::get_id() : std::thread::id()};
}

std::vector<Device*> Streams::declare_capture(void* native) {
  // A chain that was made during the capture would not know of it.
  devices_.open(vendor_.device_of_stream(native));
  std::vector<Device*> told = devices_.all();
  ++capture_count_;
  for (auto next = told.begin(); next != told.end(); ++next) {
    if (const lamina_status_t status = api().capture_begin((*next)->chain().get())) {
      const std::string cause = api().last_error();
      withdraw_capture({told.begin(), next});
      throw Error(status, cause);
    }
  }
  return told;
}

void Streams::withdraw_capture(const std::vector<Device*>& told) {
  for (const Device* device : told) api().capture_end(device->chain().get());
  --capture_count_;
}

int Streams::end_capture(void* native, void** out_graph) {
  const int code = vendor_.real.end_capture(native, out_graph);
  // Some failures end the capture, and some do not.
  if (code != kSuccess && vendor_.is_capturing(native)) return code;
  std::unique_lock lock(mutex_);
  const auto capture = captures_.extract(key_of(native));
  lock.unlock();
  if (capture.empty()) return code;
  withdraw_capture(capture.mapped());
  destroy_finished();
  return code;
}

}  // namespace lamina::intercept

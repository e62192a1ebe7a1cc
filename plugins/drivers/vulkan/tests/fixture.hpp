// What the tests of the `vulkan` driver share.
#pragma once

#include <gmock/gmock.h>
#include <lamina/vulkan.h>
#include <vulkan/vulkan_core.h>

#include <lamina/host.hpp>
#include <sstream>

namespace lamina::test {

using Bytes = std::vector<uint8_t>;

inline Capability<lamina_vulkan_table_t> vulkan_of(const Chain& chain) {
  return Capability<lamina_vulkan_table_t>(
      api().chain_query_capability(chain.get(), LAMINA_CAPABILITY_VULKAN));
}

inline lamina_vulkan_device_t device_of(const Chain& chain) {
  const auto vulkan = vulkan_of(chain);
  lamina_vulkan_device_t device{};
  vulkan->query_device(vulkan.context, &device);
  return device;
}

inline lamina_vulkan_buffer_t native_of(const Chain& chain, const Buffer& buffer) {
  const auto vulkan = vulkan_of(chain);
  const lamina_span_t span = buffer.info().span;
  lamina_vulkan_buffer_t native{};
  check(vulkan->query_buffer(vulkan.context, &span, &native));
  return native;
}

// The host's spelling of a device, without its queues and features.
inline std::string spec_of(const lamina_vulkan_device_t& device) {
  std::ostringstream spec;
  spec << "vulkan:instance=" << device.instance << ",physical_device=" << device.physical_device
       << ",logical_device=" << reinterpret_cast<uintptr_t>(device.device);
  return spec.str();
}

inline Buffer import_into(const Chain& chain, const lamina_external_t& external) {
  lamina_buffer_t* imported = nullptr;
  check(api().buffer_import(chain.get(), nullptr, &external, nullptr, nullptr, &imported));
  return Buffer(imported);
}

inline Buffer import_into(const Chain& chain, void* bytes, uint64_t size) {
  return import_into(chain, {.type = LAMINA_EXTERNAL_HOST_POINTER,
                             .address = reinterpret_cast<uintptr_t>(bytes),
                             .size = size});
}

inline Bytes read_all(const Buffer& buffer) {
  Bytes bytes(buffer.size());
  buffer.read(0, bytes.data(), bytes.size());
  return bytes;
}

// Its period divides no power of two.
inline Bytes ramp(size_t size) {
  Bytes bytes(size);
  for (size_t index = 0; index < size; ++index) bytes[index] = static_cast<uint8_t>(index % 253);
  return bytes;
}

inline auto fails_with(const std::string& words) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(words));
}

// Keeps one chain for the whole run, so that the device is not made anew for each test.
class OnVulkan : public testing::Test {
 protected:
  static void SetUpTestSuite() { keeper_ = Chain::create("vulkan"); }
  static void TearDownTestSuite() { keeper_.reset(); }

  Chain chain = Chain::create("vulkan");

 private:
  inline static Chain keeper_;
};

}  // namespace lamina::test

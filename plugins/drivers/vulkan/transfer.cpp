#include "transfer.hpp"

#include <bit>
#include <cstring>
#include <lamina/plugin.hpp>
#include <numeric>

namespace lamina::vulkan {
namespace {

// Records a change of the queue family that owns the span, if it is shared.
void hand_over(const Calls& vk, VkCommandBuffer commands, const lamina_span_t& span, uint32_t from,
               uint32_t to) {
  const Allocation& allocation = Allocation::of(span);
  if (!allocation.is_shared()) return;
  const VkBufferMemoryBarrier barrier{
      .sType = VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
      .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
      .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT,
      .srcQueueFamilyIndex = from,
      .dstQueueFamilyIndex = to,
      .buffer = allocation.buffer(),
      .offset = span.offset,
      .size = span.size};
  vk.CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                        VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, nullptr, 1, &barrier, 0, nullptr);
}

}  // namespace

Scratch::Scratch(Device& device, const Vector<Heap>& heaps) : allocation_(device) {
  const auto heap = std::find_if(heaps.begin(), heaps.end(), [](const Heap& candidate) {
    return has_all(candidate.description.memory_type, LAMINA_MEMORY_HOST_LOCAL);
  });
  if (heap == heaps.end()) {
    throw Error(LAMINA_INCOMPATIBLE, device.properties.deviceName,
                " has no coherent host memory for buffers; choose another with device=");
  }
  const lamina_request_t request{.size = kStagingOffset + kStagingSize, .alignment = 1};
  auto* table = static_cast<uint8_t*>(allocation_.make(*heap, request).host_address);
  std::iota(table, table + kStagingOffset, uint8_t{0});
  staging_ = reinterpret_cast<std::byte*>(table + kStagingOffset);
}

lamina_capability_t Transfer::capability() {
  static constexpr lamina_transfer_table_t kTable = {
      sizeof(kTable),
      slot<&Transfer::fill>,
      slot<&Transfer::copy>,
      slot<&Transfer::read>,
      slot<&Transfer::write>,
      [](void* /*context*/, const lamina_span_t* span) {
        return guard([&] { Allocation::of(*span).flush(*span); });
      },
      [](void* /*context*/, const lamina_span_t* span) {
        return guard([&] { Allocation::of(*span).invalidate(*span); });
      }};
  return {&kTable, this};
}

// Shared memory keeps its bytes from one user to the next only if each acquires and releases it.
// The driver never learns when another will use it, so it owns the memory for one batch at a time.
template <class Record>
void Transfer::run(lamina_stream_t* stream, std::initializer_list<lamina_span_t> spans,
                   Record record) {
  streams_.run(stream, [&](VkCommandBuffer commands) {
    for (const lamina_span_t& span : spans) {
      hand_over(device_.vk, commands, span, VK_QUEUE_FAMILY_EXTERNAL, device_.queue_family);
    }
    record(commands);
    for (const lamina_span_t& span : spans) {
      hand_over(device_.vk, commands, span, device_.queue_family, VK_QUEUE_FAMILY_EXTERNAL);
    }
  });
}

// vkCmdFillBuffer takes only whole, aligned words. Each byte around them is copied from the scratch
// buffer's table, which never changes and so serves any number of fills in flight.
lamina_status_t Transfer::fill(const lamina_span_t* target, uint32_t pattern, uint32_t pattern_size,
                               lamina_stream_t* stream) {
  VkBuffer buffer = Allocation::of(*target).buffer();
  const uint64_t end = target->offset + target->size;
  const uint64_t words_start = std::min(align_up(target->offset, 4), end);
  const uint64_t words_end = std::max(words_start, end - end % 4);
  const auto byte_at = [&](uint64_t offset) {
    return static_cast<uint8_t>(pattern >> 8 * ((offset - target->offset) % pattern_size));
  };
  const auto word =
      std::bit_cast<uint32_t>(std::array{byte_at(words_start), byte_at(words_start + 1),
                                         byte_at(words_start + 2), byte_at(words_start + 3)});
  std::array<VkBufferCopy, 6> edges{};
  uint32_t edge_count = 0;
  for (uint64_t at = target->offset; at < words_start; ++at) {
    edges[edge_count++] = {byte_at(at), at, 1};
  }
  for (uint64_t at = words_end; at < end; ++at) edges[edge_count++] = {byte_at(at), at, 1};

  run(stream, {*target}, [&](VkCommandBuffer commands) {
    if (words_start != words_end) {
      device_.vk.CmdFillBuffer(commands, buffer, words_start, words_end - words_start, word);
    }
    if (edge_count != 0) {
      device_.vk.CmdCopyBuffer(commands, scratch_.buffer(), buffer, edge_count, edges.data());
    }
  });
  return LAMINA_OK;
}

lamina_status_t Transfer::copy(const lamina_span_t* source, const lamina_span_t* target,
                               lamina_stream_t* stream) {
  VkBuffer from = Allocation::of(*source).buffer();
  VkBuffer to = Allocation::of(*target).buffer();
  const VkBufferCopy region{source->offset, target->offset, target->size};
  run(stream, {*source, *target},
      [&](VkCommandBuffer commands) { device_.vk.CmdCopyBuffer(commands, from, to, 1, &region); });
  return LAMINA_OK;
}

lamina_status_t Transfer::read(const lamina_span_t* source, void* target) {
  if (const std::byte* bytes = Allocation::of(*source).coherent_bytes()) {
    std::memcpy(target, bytes + source->offset, source->size);
    return LAMINA_OK;
  }
  const std::lock_guard lock(staging_mutex_);
  for (uint64_t done = 0; done < source->size; done += Scratch::kStagingSize) {
    const uint64_t size = std::min(Scratch::kStagingSize, source->size - done);
    const lamina_span_t part = slice(*source, done, size);
    const lamina_span_t staged = scratch_.staging_span(size);
    copy(&part, &staged, LAMINA_HOST_STREAM);
    std::memcpy(static_cast<std::byte*>(target) + done, scratch_.staging(), size);
  }
  return LAMINA_OK;
}

lamina_status_t Transfer::write(const void* source, const lamina_span_t* target) {
  if (std::byte* bytes = Allocation::of(*target).coherent_bytes()) {
    std::memcpy(bytes + target->offset, source, target->size);
    return LAMINA_OK;
  }
  const std::lock_guard lock(staging_mutex_);
  for (uint64_t done = 0; done < target->size; done += Scratch::kStagingSize) {
    const uint64_t size = std::min(Scratch::kStagingSize, target->size - done);
    std::memcpy(scratch_.staging(), static_cast<const std::byte*>(source) + done, size);
    const lamina_span_t staged = scratch_.staging_span(size);
    const lamina_span_t part = slice(*target, done, size);
    copy(&staged, &part, LAMINA_HOST_STREAM);
  }
  return LAMINA_OK;
}

}  // namespace lamina::vulkan

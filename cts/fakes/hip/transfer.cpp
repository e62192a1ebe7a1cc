// Fills, copies and prefetches.
#include <cstring>

#include "capture.hpp"
#include "memory.hpp"
#include "peers.hpp"
#include "scheduler.hpp"

namespace lamina::sim {
namespace {

std::byte* host_bytes(const Piece& piece) {
  return static_cast<std::byte*>(pointer_to(piece.address));
}

void copy_bytes(const Piece& source, uint64_t from, const Piece& target, uint64_t to,
                uint64_t size) {
  if (source.memory == nullptr && target.memory == nullptr) {
    std::memcpy(host_bytes(target) + to, host_bytes(source) + from, size);
  } else if (source.memory == nullptr) {
    target.memory->store.write(target.offset + to, host_bytes(source) + from, size);
  } else if (target.memory == nullptr) {
    source.memory->store.read(source.offset + from, host_bytes(target) + to, size);
  } else {
    std::vector<std::byte> staging(size);
    source.memory->store.read(source.offset + from, staging.data(), size);
    target.memory->store.write(target.offset + to, staging.data(), size);
  }
}

void run_copy(const Operation& operation) {
  constexpr uint64_t kStep = 64 << 10;
  auto source = operation.sources.begin();
  uint64_t from = 0;
  for (const Piece& target : operation.targets) {
    for (uint64_t to = 0; to < target.size;) {
      if (from == source->size) {
        ++source;
        from = 0;
      }
      const uint64_t size = std::min({kStep, source->size - from, target.size - to});
      copy_bytes(*source, from, target, to, size);
      from += size;
      to += size;
    }
  }
}

void require_direction(hipMemcpyKind kind, uint64_t target, uint64_t source) {
  require(kind >= hipMemcpyHostToHost && kind <= hipMemcpyDefault, "unknown kind of copy");
  if (kind == hipMemcpyDefault) return;
  const auto fits = [](uint64_t address, bool on_device) {
    return locate(address) != (on_device ? Location::kPageable : Location::kDevice);
  };
  require(fits(source, (kind & 2) != 0) && fits(target, (kind & 1) != 0),
          "the pointers do not match the kind of copy");
}

hipError_t copy(const char* function, uint64_t target, uint64_t source, uint64_t size,
                hipMemcpyKind kind, hipStream_t handle, bool is_async) {
  const std::shared_ptr<Stream> stream = find_stream(handle);
  if (size == 0) return hipSuccess;
  require_direction(kind, target, source);
  require(std::max(target, source) - std::min(target, source) >= size, "the ranges overlap");
  const auto make = [=](int device) {
    return Operation{.function = function,
                     .targets = resolve(target, size, device),
                     .sources = resolve(source, size, device),
                     .run = &run_copy};
  };
  if (!is_async) require_no_capture();
  if (stream->capture != nullptr) make(stream->device);
  run_or_capture(stream, [=](const std::shared_ptr<Stream>& on) { submit(on, make(on->device)); });
  // Before it returns, HIP copies pageable memory, and from the host's memory to the host's.
  const Location to = locate(target);
  const Location from = locate(source);
  const bool waits = !is_async || to == Location::kPageable || from == Location::kPageable ||
                     (to == Location::kPinned && from == Location::kPinned);
  if (stream->capture == nullptr && waits) wait_for(mark(stream));
  return hipSuccess;
}

Operation make_fill(const char* function, uint64_t target, uint64_t size, uint32_t pattern,
                    int device) {
  require(locate(target) != Location::kPageable, "the device cannot reach pageable memory");
  Operation operation{.function = function, .targets = resolve(target, size, device)};
  require(reaches(device, *find_range(state().regions, target)),
          "the memory and the stream are of different devices, with no peer access",
          hipErrorIllegalAddress);
  operation.run = [pattern](const Operation& self) {
    for (const Piece& piece : self.targets) {
      if (piece.memory != nullptr) {
        piece.memory->store.fill(piece.offset, piece.size, pattern);
      } else {
        fill_bytes(host_bytes(piece), piece.size, pattern);
      }
    }
  };
  return operation;
}

template <class Element>
hipError_t fill(const char* function, void* pointer, Element value, uint64_t count,
                hipStream_t handle) {
  return enter(function, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    if (count == 0) return hipSuccess;
    require(address_of(pointer) % sizeof(Element) == 0, "the pointer is misaligned");
    const uint32_t pattern = UINT32_MAX / static_cast<Element>(UINT32_MAX) * value;
    const auto make = [=](int device) {
      return make_fill(function, address_of(pointer), count * sizeof(Element), pattern, device);
    };
    if (stream->capture != nullptr) make(stream->device);
    run_or_capture(stream,
                   [=](const std::shared_ptr<Stream>& on) { submit(on, make(on->device)); });
    return hipSuccess;
  });
}

}  // namespace

hipError_t hipMemcpy(void* target, const void* source, size_t size, hipMemcpyKind kind) {
  const char* name = __func__;
  return enter(name, [&] {
    return copy(name, address_of(target), address_of(source), size, kind, nullptr, false);
  });
}

hipError_t hipMemcpyAsync(void* target, const void* source, size_t size, hipMemcpyKind kind,
                          hipStream_t stream) {
  const char* name = __func__;
  return enter(name, [&] {
    return copy(name, address_of(target), address_of(source), size, kind, stream, true);
  });
}

// Despite its name, it only queues the fill.
hipError_t hipMemset(void* target, int value, size_t size) {
  return fill(__func__, target, static_cast<uint8_t>(value), size, nullptr);
}

hipError_t hipMemsetAsync(void* target, int value, size_t size, hipStream_t stream) {
  return fill(__func__, target, static_cast<uint8_t>(value), size, stream);
}

hipError_t hipMemsetD8Async(void* target, unsigned char value, size_t count, hipStream_t stream) {
  return fill(__func__, target, value, count, stream);
}

hipError_t hipMemsetD16Async(void* target, unsigned short value, size_t count, hipStream_t stream) {
  return fill(__func__, target, value, count, stream);
}

hipError_t hipMemsetD32Async(void* target, int value, size_t count, hipStream_t stream) {
  return fill(__func__, target, static_cast<uint32_t>(value), count, stream);
}

hipError_t hipMemPrefetchAsync(const void* pointer, size_t size, int device, hipStream_t stream) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> found = find_stream(stream);
    const Region* region = find_range(state().regions, address_of(pointer));
    require(region != nullptr && region->kind == RegionKind::kManaged && size > 0,
            "the range is not managed memory");
    require(device == hipCpuDeviceId || is_device(device), "there is no such device",
            hipErrorInvalidDevice);
    resolve(address_of(pointer), size, found->device);
    require_not_capturing(*found);
    // HIP waits for the move, and so for the stream.
    if (state().config.managed_memory) wait_for(mark(found));
    return hipSuccess;
  });
}

}  // namespace lamina::sim

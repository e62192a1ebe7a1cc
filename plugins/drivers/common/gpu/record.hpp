// What a block's cookie points to: the block, and the vendor's object that backs it.
#pragma once

#include <lamina/lamina.h>

#include <lamina/list.hpp>
#include <variant>

#include "gpu/heaps.hpp"

namespace lamina::gpu {

struct Pool;

// An allocation of device, managed or pinned memory, or a page.
struct PlainBacking {
  void* handle = nullptr;  // what the vendor's free takes
  bool has_ipc_handle = false;
  bool is_registered = false;  // pinned memory that Lamina mapped itself
};

struct PoolBacking {
  Pool* pool = nullptr;
  void* pointer = nullptr;
  lamina_stream_t* home = nullptr;  // the stream that allocated it
  void* home_native = nullptr;
};

// Host memory that Lamina registered with the vendor.
struct Registration {
  uint64_t start = 0;
  uint64_t size = 0;
};

// Memory that the host already had.
struct PointerBacking {
  Registration registration;  // empty if it needed none; each import inside one has a copy
  Link<PointerBacking> link;  // among the process's imports that have a registration
};

// An object that another process or API can also reach.
struct SharedBacking {
  enum Kind : uint8_t { kPages, kIpcHandle, kExternalMemory };

  Kind kind = kPages;
  lamina_span_t range{};    // where its pages are mapped
  void* pointer = nullptr;  // of the other two kinds
  void* external_memory = nullptr;
};

struct Record {
  Origin origin = Origin::kDevice;
  uint32_t heap = 0;
  lamina_block_t whole{};  // the block with the padding that aligns it
  std::variant<PlainBacking, PoolBacking, PointerBacking, SharedBacking> backing;
  Link<Record> link;  // in one of the ledger's lists
};

}  // namespace lamina::gpu

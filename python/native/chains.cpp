// Chains, and the blocks that CuPy's arrays own.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <lamina/frameworks.hpp>
#include <lamina/region.hpp>
#include <lamina/sharing.hpp>

#include "bindings.hpp"

namespace lamina::python {
namespace {

using PyChain = BlockingValue<Chain>;
using Self = const PyChain&;

template <class Table>
Capability<Table> required(Self chain, const char* remedy) {
  const auto capability = chain->capability<Table>();
  if (!capability) throw Error(LAMINA_UNSUPPORTED, "the chain '", chain->info().spec, "' ", remedy);
  return capability;
}

auto budget_of(Self chain) {
  return required<lamina_budget_table_t>(chain, "has no budget; add a `limit` layer");
}

StreamPointer borrow(Self chain, uintptr_t handle) {
  const auto owner =
      std::make_shared<BorrowedStream>(chain->get(), reinterpret_cast<void*>(handle));
  return {owner, owner->get()};
}

PyStream owning(Stream stream) {
  const auto owner = std::make_shared<Stream>(std::move(stream));
  return PyStream({owner, owner->get()});
}

// Unless told otherwise, it is freed on the stream that allocated it, as in CuPy's own pool.
struct Block {
  ~Block() {
    api().block_free(chain.get(), &block,
                     (free_stream.get() != nullptr ? free_stream : stream).get());
  }

  Chain chain;
  BorrowedStream stream;
  BorrowedStream free_stream;
  lamina_block_t block{};
};
using PyBlock = BlockingValue<std::unique_ptr<Block>>;

PyBlock allocate_block(Self chain, uint64_t size, uintptr_t stream, bool capturing) {
  // CuPy does not announce a capture, so it is declared for as long as the call takes.
  const CaptureScope capture = capturing ? CaptureScope(chain->get()) : CaptureScope();
  auto made = std::make_unique<Block>();
  made->chain = *chain;
  made->stream = BorrowedStream(chain->get(), reinterpret_cast<void*>(stream));
  check(allocate_for_framework(chain->get(), size, made->stream.get(), made->block));
  return PyBlock(std::move(made));
}

void set_free_stream(const PyBlock& block, uintptr_t stream) {
  (*block)->free_stream = BorrowedStream((*block)->chain.get(), reinterpret_cast<void*>(stream));
}

void release_owner(void* owner) {
  if (!nb::is_alive()) return;
  asking_for_python([owner] {
    const PyGILState_STATE before = PyGILState_Ensure();
    Py_DECREF(static_cast<PyObject*>(owner));
    PyGILState_Release(before);
  });
}

PyBuffer import_pointer(Self chain, uint64_t address, uint64_t size, bool on_host, bool read_only,
                        nb::handle owner) {
  const lamina_external_t external{
      .type = on_host ? LAMINA_EXTERNAL_HOST_POINTER : LAMINA_EXTERNAL_DEVICE_POINTER,
      .address = address,
      .size = size};
  const lamina_request_t request{.access = read_only ? LAMINA_ACCESS_READ : LAMINA_ACCESS_ALL};
  lamina_buffer_t* buffer = nullptr;
  {
    const WithoutPython unlocked;
    check(api().buffer_import(chain->get(), &request, &external, &release_owner, owner.ptr(),
                              &buffer));
  }
  owner.inc_ref();
  return PyBuffer(Buffer(buffer));
}

PyBuffer import_shared(Self chain, const nb::bytes& data, std::optional<int> descriptor) {
  lamina_external_t external{};
  if (data.size() != sizeof(external)) {
    throw Error(LAMINA_INVALID_ARGUMENT, "the handle is truncated or foreign: it has ", data.size(),
                " bytes, not ", sizeof(external));
  }
  std::memcpy(&external, data.data(), sizeof(external));
  if ((external.type & LAMINA_EXTERNAL_SHARED) == 0) {
    throw Error(LAMINA_INVALID_ARGUMENT, "the handle is foreign: `export` did not make it");
  }
  if (external.type == LAMINA_EXTERNAL_FD) external.fd = descriptor.value_or(-1);
  lamina_buffer_t* buffer = nullptr;
  {
    const WithoutPython unlocked;
    check(api().buffer_import(chain->get(), nullptr, &external, nullptr, nullptr, &buffer));
  }
  return PyBuffer(Buffer(buffer));
}

bool can_share(Self chain) {
  const lamina_request_t request{.size = 1,
                                 .usage = LAMINA_USAGE_DEFAULT | LAMINA_USAGE_SHARING_EXPORT};
  return has_all(api().chain_query_compatibility(chain->get(), &request, nullptr),
                 LAMINA_COMPATIBILITY_EXPORTABLE);
}

nb::list heaps(Self chain) {
  nb::list all;
  for (const lamina_heap_t& heap : chain->heaps()) {
    all.append(nb::make_tuple(decoded(heap.name), flag_names(LAMINA_FLAGS_MEMORY, heap.memory_type),
                              flag_names(LAMINA_FLAGS_USAGE, heap.allowed_usage),
                              heap.max_allocation_size, heap.min_alignment));
  }
  return all;
}

std::vector<std::vector<uint64_t>> statistics(Self chain, bool reset_peaks) {
  const auto figures = [](const lamina_counters_t& each) {
    return std::vector{each.live_bytes,
                       each.held_bytes,
                       each.peak_live_bytes,
                       each.peak_held_bytes,
                       each.allocations,
                       each.frees,
                       each.hits,
                       each.misses,
                       each.spilled_bytes,
                       each.peak_spilled_bytes};
  };
  const auto now = chain->statistics(reset_peaks ? LAMINA_STATISTICS_RESET_PEAKS : 0);
  return {figures(now.device), figures(now.host)};
}

std::vector<uint64_t> spill_statistics(Self chain, bool reset_peaks) {
  const auto spill = required<lamina_spill_table_t>(chain, "cannot spill; add a `spill` layer");
  lamina_spill_statistics_t now{};
  spill->query(spill.context, reset_peaks ? LAMINA_STATISTICS_RESET_PEAKS : 0, &now);
  return {now.live_bytes,  now.held_bytes,        now.peak_live_bytes, now.peak_held_bytes,
          now.allocations, now.allocations_ahead, now.max_bytes};
}

bool is_spilled_address(Self chain, uint64_t address) {
  const auto spill = chain->capability<lamina_spill_table_t>();
  return spill && spill->is_spilled(spill.context, address) != 0;
}

int32_t dlpack_device_type(Self chain) {
  lamina_device_info_t info{};
  if (const auto device = chain->capability<lamina_device_table_t>()) {
    device->query_info(device.context, &info);
  }
  return info.dlpack_device_type;
}

std::pair<uint64_t, uint64_t> device_memory(Self chain) {
  const auto device = required<lamina_device_table_t>(chain, "does not tell its device's size");
  std::pair<uint64_t, uint64_t> bytes;
  check(device->query_memory(device.context, &bytes.first, &bytes.second));
  return bytes;
}

uint64_t budget(Self chain) {
  const auto limit = budget_of(chain);
  uint64_t allowed = 0;
  uint64_t used = 0;
  limit->query(limit.context, &allowed, &used);
  return allowed;
}

void set_budget(Self chain, uint64_t size) {
  const auto limit = budget_of(chain);
  limit->set(limit.context, size);
}

void enable_peer(Self chain, uint32_t device) {
  const auto peers = required<lamina_peers_table_t>(chain, "has no peer devices");
  check(peers->enable_access(peers.context, device));
}

PyChain create(const nb::bytes& spec, const lamina_chain_options_t& options) {
  const std::string text = spec.c_str();
  const WithoutPython unlocked;
  return PyChain(Chain::create(text, options));
}

PyChain default_chain(uint32_t device) { return PyChain(Chain::default_for(device)); }

PyBuffer allocate(Self chain, uint64_t size, uint64_t alignment, uint32_t memory_type,
                  uint32_t usage, const PyStream* stream) {
  return PyBuffer(chain->allocate({size, alignment, memory_type, usage}, stream_or_host(stream)));
}

PyChain make_region(Self chain, const nb::bytes& name) {
  const std::string text(name.c_str(), name.size());
  const WithoutPython unlocked;
  return PyChain(Region::create(*chain, text));
}

std::tuple<bool, uint64_t, uint64_t, uint64_t> region_info(Self chain) {
  const lamina_region_info_t now = Region(*chain).state();
  return {now.asleep != 0, now.sleeping_bytes, now.resident_bytes, now.copy_bytes};
}

void check_awake(Self chain, const PyBuffer& buffer) {
  const lamina_span_t span = buffer->info().span;
  if (const auto region = chain->capability<lamina_region_table_t>()) {
    check(region->check_awake(region.context, &span));
  }
}

}  // namespace

void bind_chains(nb::module_& module) {
  nb::class_<PyBlock>(module, "Block")
      .def_prop_ro("address", [](const PyBlock& self) { return (*self)->block.device_address; })
      .def("set_free_stream", &set_free_stream, Unlocked());

  nb::class_<PyChain> chain(module, "Chain");
  const auto unlocked = [&](const char* name, auto function) {
    chain.def(name, function, Unlocked());
  };
  chain.def_static("create", [](const nb::bytes& spec, uint32_t device) {
    return create(spec, {.device = device});
  });
  chain.def_static("default", &default_chain, Unlocked());
  chain.def("extend", [](Self self, const nb::bytes& layers) {
    return create(layers, {.base = self->get()});
  });
  chain.def_prop_ro("address", [](Self self) { return reinterpret_cast<uintptr_t>(self->get()); });
  chain.def_prop_ro("spec", [](Self self) { return decoded(self->info().spec); });
  chain.def_prop_ro("name", [](Self self) { return decoded(self->info().name); });
  chain.def_prop_ro("fallbacks", [](Self self) { return decoded(self->info().fallbacks); });
  chain.def_prop_ro("device", [](Self self) { return self->info().device; });
  chain.def_prop_ro("dlpack_device_type", &dlpack_device_type);
  chain.def("upstream", [](Self self) {
    return self->upstream() ? std::optional<PyChain>(self->upstream()) : std::nullopt;
  });
  chain.def("heaps", &heaps);
  chain.def("can_share", &can_share);
  chain.def("import_pointer", &import_pointer);
  chain.def("import_shared", &import_shared, nb::arg(), nb::arg().none());
  chain.def("allocate", &allocate, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
            Unlocked());
  unlocked("allocate_block", &allocate_block);
  unlocked("statistics", &statistics);
  unlocked("spill_statistics", &spill_statistics);
  unlocked("is_spilled", &is_spilled_address);
  unlocked("report", [](Self self) { return self->format_statistics(); });
  unlocked("device_memory", &device_memory);
  unlocked("budget", &budget);
  unlocked("set_budget", &set_budget);
  unlocked("enable_grace", [](Self self) { return enable_grace(*self, 0); });
  unlocked("enable_peer", &enable_peer);
  chain.def("region", &make_region);
  unlocked("sleep",
           [](Self self, bool keep) { Region(*self).sleep(keep ? 0 : LAMINA_SLEEP_DISCARD); });
  unlocked("wake", [](Self self, bool keep_copy) {
    Region(*self).wake(keep_copy ? LAMINA_WAKE_KEEP_COPY : 0);
  });
  unlocked("region_info", &region_info);
  unlocked("check_awake", &check_awake);
  unlocked("trim", [](Self self, uint64_t target) { self->trim(target); });
  unlocked("synchronize", [](Self self) { self->synchronize(); });
  unlocked("create_stream", [](Self self) { return owning(self->create_stream()); });
  unlocked("register_stream", [](Self self, uintptr_t handle) {
    return owning(self->register_stream(reinterpret_cast<void*>(handle)));
  });
  unlocked("borrow_stream",
           [](Self self, uintptr_t handle) { return PyStream(borrow(self, handle)); });
  unlocked("receive", [](Self self, int socket) {
    return PyBuffer(Shared::receive(socket).import_into(*self));
  });
}

}  // namespace lamina::python

#include "chain/chain.hpp"

#include <cstdlib>

#include "base/errors.hpp"
#include "base/sized.hpp"
#include "chain/request.hpp"

namespace lamina::loader {
namespace {

using Self = const lamina_allocator_t*;

// A layer without books holds exactly what is live in it.
void forward_statistics(Self self, uint32_t flags, lamina_statistics_t* out) {
  self->upstream->vtable->query_statistics(self->upstream, flags, out);
  for (lamina_counters_t* counters : {&out->device, &out->host}) {
    counters->held_bytes = counters->live_bytes;
    counters->peak_held_bytes = counters->peak_live_bytes;
    counters->misses = counters->allocations;
    counters->hits = 0;
  }
}

constexpr lamina_allocator_vtable_t kForwarding = {
    sizeof(lamina_allocator_vtable_t),
    [](Self) {},
    [](Self self, const lamina_request_t* request, lamina_stream_t* stream, lamina_block_t* out) {
      return Upstream(self->upstream).allocate(*request, stream, *out);
    },
    [](Self self, const lamina_block_t* block, lamina_stream_t* stream) {
      return Upstream(self->upstream).free(*block, stream);
    },
    [](Self, uint64_t) -> lamina_status_t { return LAMINA_OK; },
    [](Self self, uint32_t index, lamina_heap_t* out) {
      return Upstream(self->upstream).query_heap(index, *out);
    },
    &forward_statistics,
    [](Self self, const char* id) { return Upstream(self->upstream).query_capability(id); },
};

template <auto... Slots>
void fill_in(lamina_allocator_vtable_t& vtable) {
  ((vtable.*Slots = vtable.*Slots != nullptr ? vtable.*Slots : kForwarding.*Slots), ...);
}

}  // namespace

const lamina_host_allocator_t& default_host_allocator() {
  static constexpr lamina_host_allocator_t kMalloc = {
      nullptr, [](void*, size_t size) { return std::malloc(size); },
      [](void*, void* pointer, size_t) { std::free(pointer); }};
  return kMalloc;
}

void chain_retain(lamina_chain_t* chain) { chain->retain(); }

void chain_release(lamina_chain_t* chain) {
  if (chain != nullptr) chain->release();
}

}  // namespace lamina::loader

using namespace lamina;
using namespace lamina::loader;

ChainReference lamina_chain_t::create(lamina_chain_t* beneath, const LinkPlan& plan,
                                      const lamina_host_allocator_t& memory) {
  auto chain = make_owned<lamina_chain_t>(&memory, beneath, plan, memory);
  chain->start(plan);
  return ChainReference(chain.release());
}

lamina_chain_t::lamina_chain_t(lamina_chain_t* beneath, const LinkPlan& plan,
                               const lamina_host_allocator_t& memory)
    : lamina_allocator_t{&vtable_, nullptr, beneath},
      memory_(memory),
      beneath_(share(beneath)),
      own_device_(beneath == nullptr ? make_owned<Device>(&memory_, *this, plan.device, &memory_)
                                     : nullptr),
      device_(beneath == nullptr ? own_device_.get() : beneath->device_),
      heaps_(&memory_),
      delayed_frees_(*this, &memory_),
      name_(plan.plugin->name),
      spec_(beneath == nullptr ? plan.spec : concat(beneath->spec(), "+", plan.spec), &memory_),
      fallbacks_(&memory_) {}

void lamina_chain_t::start(const LinkPlan& plan) {
  using Vtable = lamina_allocator_vtable_t;
  const lamina_create_info_t info{sizeof(info),
                                  this,
                                  &memory_,
                                  plan.options.data(),
                                  static_cast<uint32_t>(plan.options.size()),
                                  device_->index};
  const Vtable* offered = nullptr;
  check(explained(plan.plugin->create(&info, &offered, &state)));
  vtable_ = read_sized(offered);
  fill_in<&Vtable::destroy, &Vtable::trim>(vtable_);

  if (beneath_) {
    fill_in<&Vtable::allocate, &Vtable::free, &Vtable::query_heap, &Vtable::query_statistics,
            &Vtable::query_capability>(vtable_);
  } else {
    if (!vtable_.allocate || !vtable_.free || !vtable_.query_heap || !vtable_.query_statistics ||
        !vtable_.query_capability) {
      throw Error(LAMINA_INCOMPATIBLE, "a driver needs every slot but `destroy` and `trim`");
    }
    device_->interpose(vtable_);
    streams().attach(capability<lamina_streams_table_t>());
  }
  heaps_ = Upstream(this).heaps(&memory_);
  if (heaps_.empty()) throw Error(LAMINA_INCOMPATIBLE, "it offers no heap");
  if (lamina_request_t plain; resolve_fully(heaps_, {}, plain) == LAMINA_OK) plain_request_ = plain;
  if (fallback_lost_) throw std::bad_alloc();
}

lamina_chain_t::~lamina_chain_t() {
  if (vtable_.destroy == nullptr) return;
  delayed_frees_.drain();
  if (own_device_) streams().detach();
  vtable_.destroy(this);
}

void lamina_chain_t::release() {
  if (references_.fetch_sub(1, std::memory_order_acq_rel) != 1 || inherited()) return;
  destruction_.subject = this;
  destruction_.run = [](void* subject) {
    auto* chain = static_cast<lamina_chain_t*>(subject);
    HostDeleter<lamina_chain_t>{chain->memory()}(chain);
  };
  // A capture holds a reference to its driver, so none can be under way on this one.
  if (own_device_) return destruction_.run(this);
  const ChainReference driver = share(&streams().driver_chain());
  streams().gate().run_outside_capture(destruction_);
}

void lamina_chain_t::note_fallback(const char* text) {
  if (guard([&] { fallbacks_.append(fallbacks_.empty() ? "" : "\n").append(text); }) != LAMINA_OK) {
    fallback_lost_ = true;
  }
}

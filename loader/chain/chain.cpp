#include "chain/chain.hpp"

#include "base/errors.hpp"
#include "base/sized.hpp"
#include "chain/request.hpp"

namespace lamina::loader {
namespace {

using Self = const lamina_allocator_t*;
using Vtable = lamina_allocator_vtable_t;

// A layer without statistics of its own holds exactly what is live in it.
void forward_statistics(Self self, uint32_t flags, lamina_statistics_t* out) {
  *out = Upstream(self->upstream).statistics(flags);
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

DriverFrees& driver_frees_of(Self self) {
  return lamina_chain_t::of(self).device().reclaimer.driver_frees();
}

lamina_status_t allocate_from_driver(Self self, const lamina_request_t* request,
                                     lamina_stream_t* stream, lamina_block_t* out) {
  // A driver would ignore the flag, and the block would silently lie elsewhere.
  if ((request->flags & LAMINA_REQUEST_PLACED) != 0) {
    return fail(LAMINA_UNSUPPORTED,
                "no layer of this chain can place the block; LAMINA_REQUEST_PLACED needs "
                "arena:hold=true, and no other flag");
  }
  return driver_frees_of(self).allocate(*request, stream, *out);
}

lamina_status_t free_to_driver(Self self, const lamina_block_t* block, lamina_stream_t* stream) {
  return driver_frees_of(self).free(*block, stream);
}

template <auto... Slots>
void fill_in(lamina_allocator_vtable_t& vtable) {
  ((vtable.*Slots = vtable.*Slots != nullptr ? vtable.*Slots : kForwarding.*Slots), ...);
}

}  // namespace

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
  chain->listing_.publish();
  return ChainReference(chain.release());
}

lamina_chain_t::lamina_chain_t(lamina_chain_t* beneath, const LinkPlan& plan,
                               const lamina_host_allocator_t& memory)
    : ChainLink{{&vtable_, nullptr, beneath}},
      memory_(memory),
      beneath_(share(beneath)),
      own_device_(beneath == nullptr ? make_owned<Device>(&memory_, this, plan.device, &memory_)
                                     : nullptr),
      device_(beneath == nullptr ? own_device_.get() : beneath->device_),
      heaps_(&memory_),
      name_(plan.plugin->name),
      spec_(beneath == nullptr ? plan.spec : concat(beneath->spec(), "+", plan.spec), &memory_),
      fallbacks_(&memory_) {}

void lamina_chain_t::start(const LinkPlan& plan) {
  const lamina_create_info_t info{sizeof(info),
                                  this,
                                  &memory_,
                                  plan.options.data(),
                                  static_cast<uint32_t>(plan.options.size()),
                                  device_->index};
  const Vtable* offered = nullptr;
  check(ensure_message([&] { return plan.plugin->create(&info, &offered, &state); }));
  vtable_ = read_sized(offered);
  frees_to_driver_ = !beneath_ || (beneath_->frees_to_driver_ && vtable_.trim == nullptr);
  const bool keeps_blocks = vtable_.trim != nullptr;
  fill_in<&Vtable::destroy, &Vtable::trim>(vtable_);
  beneath_ ? start_layer() : start_driver();
  note_spilling(keeps_blocks);

  heaps_ = Upstream(this).heaps(&memory_);
  if (heaps_.empty()) throw Error(LAMINA_INCOMPATIBLE, "it offers no heap");
  if (lamina_request_t plain; resolve_fully(heaps_, {}, plain) == LAMINA_OK) {
    plain_request_ = plain;
    plain_request_.may_spill = may_spill_ahead_;
    largest_plain_size_ =
        std::min<uint64_t>(heaps_[plain.heap].max_allocation_size, LAMINA_MAX_SIZE);
  }
  region_ = capability<lamina_region_table_t>();
  if (fallback_lost_) throw std::bad_alloc();
  device_->reclaimer.add_link(*this);
  is_ready_ = true;
}

void lamina_chain_t::start_driver() {
  if (!vtable_.allocate || !vtable_.free || !vtable_.query_heap || !vtable_.query_statistics ||
      !vtable_.query_capability) {
    throw Error(LAMINA_INCOMPATIBLE, "a driver needs every slot but `destroy` and `trim`");
  }
  device_->reclaimer.driver_frees().attach(this, vtable_);
  vtable_.allocate = &allocate_from_driver;
  vtable_.free = &free_to_driver;
  device_->timeline().attach(capability<lamina_streams_table_t>());
}

void lamina_chain_t::start_layer() {
  fill_in<&Vtable::allocate, &Vtable::free, &Vtable::query_heap, &Vtable::query_statistics,
          &Vtable::query_capability>(vtable_);
  if (!frees_to_driver_ || !capability<lamina_budget_table_t>()) return;
  // A budget gets its bytes back after the driver's slow free, so the free is in flight until then.
  plugin_free_ = vtable_.free;
  vtable_.free = [](Self self, const lamina_block_t* block, lamina_stream_t* stream) {
    const lamina_chain_t& link = of(self);
    const FreesInFlight::Extension in_flight(link.device_->reclaimer.frees_in_flight());
    return link.plugin_free_(self, block, stream);
  };
}

void lamina_chain_t::note_spilling(bool keeps_blocks) {
  const auto spill = capability<lamina_spill_table_t>();
  if (!spill || !beneath_) return;
  is_spill_layer = spill.context != beneath_->capability<lamina_spill_table_t>().context;
  can_spill_ = !capability<lamina_hold_table_t>();
  may_spill_ahead_ =
      can_spill_ && (is_spill_layer || (beneath_->may_spill_ahead_ && !keeps_blocks));
}

lamina_chain_t::~lamina_chain_t() {
  if (vtable_.destroy == nullptr) return;
  device_->reclaimer.remove_link(*this, is_ready_, [&] {
    if (own_device_) device_->streams.detach();
    vtable_.destroy(this);
  });
}

void lamina_chain_t::release() {
  if (references_.fetch_sub(1, std::memory_order_acq_rel) != 1 || inherited()) return;
  destruction_.subject = this;
  destruction_.run = [](void* subject) {
    auto* chain = static_cast<lamina_chain_t*>(subject);
    HostDeleter<lamina_chain_t>{chain->memory()}(chain);
  };
  // A capture holds a reference to its driver, so none can be under way on this one.
  if (own_device_) return destruction_.run_now();
  const ChainReference driver = share(device_->streams.driver_chain());
  device_->gate().run_outside_capture(destruction_);
}

void lamina_chain_t::note_fallback(const char* text) {
  if (guard([&] { fallbacks_.append(fallbacks_.empty() ? "" : "\n").append(text); }) != LAMINA_OK) {
    fallback_lost_ = true;
  }
}

#include "control.hpp"

#include <lamina/guards.hpp>

namespace lamina::region {
namespace {

// Other threads and processes may take the room that was made for a wake.
constexpr int kMostReclaims = 3;

using OwnStream = detail::Scoped<lamina_stream_t, &lamina_api_t::stream_close>;

// The host stream, where the driver has no other.
OwnStream stream_for_copies(lamina_chain_t* chain) {
  lamina_stream_t* stream = LAMINA_HOST_STREAM;
  if (api().chain_query_capability(chain, LAMINA_CAPABILITY_STREAMS).table != nullptr) {
    check(api().stream_create(chain, &stream));
  }
  return OwnStream(stream);
}

lamina_chain_info_t info_of(lamina_chain_t* chain) {
  lamina_chain_info_t info{.struct_size = sizeof(info)};
  api().chain_query(chain, &info);
  return info;
}

}  // namespace

lamina_capability_t Control::capability() {
  static constexpr lamina_region_table_t kTable = {sizeof(kTable), slot<&Control::query>,
                                                   slot<&Control::sleep>, slot<&Control::wake>,
                                                   slot<&Control::check_awake>};
  return {&kTable, this};
}

void Control::query(lamina_region_info_t* out) {
  *out = {.name = store_.name(), .asleep = store_.is_asleep() ? 1U : 0U};
  counters_.update([&](Counters::Figures& figures) {
    lamina_statistics_t statistics{};
    figures.statistics.query(0, statistics);
    out->sleeping_bytes = figures.sleeping_bytes;
    out->resident_bytes = statistics.device.held_bytes;
    out->copy_bytes = figures.copy_bytes;
  });
}

void Control::check_call(lamina_chain_t* chain, uint32_t flags, uint32_t known_flags) const {
  if ((flags & ~known_flags) != 0) {
    throw Error(LAMINA_INVALID_ARGUMENT, "a region does not know the flags ", flags & ~known_flags);
  }
  if (store_.lack() == nullptr) return;
  lamina_chain_info_t driver = info_of(chain);
  while (driver.upstream != nullptr) driver = info_of(driver.upstream);
  throw Error(LAMINA_UNSUPPORTED, "region '", store_.name(), "' cannot sleep on '", driver.name,
              "', because ", store_.lack(), *driver.fallbacks != '\0' ? ": " : "",
              driver.fallbacks);
}

lamina_status_t Control::refuse_in_capture(const char* verb) const {
  return fail(LAMINA_FAILED_PRECONDITION, "region '", store_.name(), "' cannot ", verb,
              " during graph capture; end the capture first");
}

lamina_status_t Control::sleep(lamina_chain_t* chain, uint32_t flags) {
  check_call(chain, flags, LAMINA_SLEEP_DISCARD);
  if (store_.is_asleep()) return LAMINA_OK;
  const OutsideCapture outside_capture(self_);
  if (!outside_capture) return refuse_in_capture("sleep");
  check(api().chain_trim(chain, 0));
  // A layer that checks guard bytes would report them as damaged if they were dropped.
  const bool has_guards = api().chain_query_capability(chain, LAMINA_CAPABILITY_FINDINGS).context !=
                          upstream_.query_capability(LAMINA_CAPABILITY_FINDINGS).context;
  const bool keeps_contents = (flags & LAMINA_SLEEP_DISCARD) == 0 || has_guards;
  const OwnStream stream = keeps_contents ? stream_for_copies(chain) : nullptr;
  return store_.sleep(keeps_contents, stream.get());
}

lamina_status_t Control::wake(lamina_chain_t* chain, uint32_t flags) {
  check_call(chain, flags, LAMINA_WAKE_KEEP_COPY);
  if (store_.is_asleep()) wake_reclaiming(chain);
  return (flags & LAMINA_WAKE_KEEP_COPY) != 0 ? LAMINA_OK : store_.release_copies();
}

lamina_status_t Control::try_to_wake(lamina_chain_t* chain) {
  const OutsideCapture outside_capture(self_);
  if (!outside_capture) return refuse_in_capture("wake");
  lamina_region_info_t now{};
  query(&now);
  const OwnStream stream = now.copy_bytes != 0 ? stream_for_copies(chain) : nullptr;
  return store_.wake(stream.get());
}

// Only a host's request makes the loader reclaim, so this asks for all the bytes as one page.
void Control::wake_reclaiming(lamina_chain_t* chain) {
  for (int reclaims = 0;; ++reclaims) {
    const lamina_status_t status = try_to_wake(chain);
    if (status != LAMINA_OUT_OF_MEMORY) return check(status);
    lamina_region_info_t now{};
    query(&now);
    const std::string failure =
        concat("region '", now.name, "' needs ", format_size(now.sleeping_bytes),
               " to wake; it sleeps on, and has lost nothing");
    if (reclaims == kMostReclaims) throw Error(status, failure);

    const lamina_request_t request = store_.page_request(now.sleeping_bytes);
    lamina_chain_t* beneath = chain_beneath(chain);
    lamina_block_t room{};
    if (const auto refused = api().block_allocate(beneath, &request, LAMINA_HOST_STREAM, &room)) {
      throw Error(refused, failure, "\n", api().last_error());
    }
    check(api().block_free(beneath, &room, LAMINA_HOST_STREAM));
  }
}

// The part of `chain` that ends with this layer's upstream.
lamina_chain_t* Control::chain_beneath(lamina_chain_t* chain) const {
  int links_above = 0;
  for (auto* link = chain; link != nullptr; link = info_of(link).upstream) ++links_above;
  for (auto* link = self_->upstream; link != nullptr; link = link->upstream) --links_above;
  for (; links_above > 0; --links_above) chain = info_of(chain).upstream;
  return chain;
}

}  // namespace lamina::region

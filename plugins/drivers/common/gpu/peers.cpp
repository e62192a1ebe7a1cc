#include "gpu/peers.hpp"

#include <lamina/plugin.hpp>

namespace lamina::gpu {

lamina_capability_t Peers::capability() {
  static constexpr lamina_peers_table_t kTable = {sizeof(kTable), slot<&Peers::query_access>,
                                                  slot<&Peers::enable_access>};
  return {runtime_.traits().peers ? &kTable : nullptr, this};
}

lamina_status_t Peers::query_access(uint32_t peer, uint32_t* out_possible) {
  *out_possible = 0;
  if (peer >= runtime_.device_count()) {
    return fail(LAMINA_OUT_OF_RANGE, "there is no device ", peer, "; choose one from 0 to ",
                runtime_.device_count() - 1);
  }
  const auto ordinal = static_cast<int>(peer);
  int possible = 1;
  if (ordinal != runtime_.ordinal()) {
    check(runtime_.call(runtime_.calls().can_access_peer, &possible,
                        runtime_.native_device_of(ordinal), runtime_.native_device()));
  }
  *out_possible = possible != 0 ? 1 : 0;
  return LAMINA_OK;
}

lamina_status_t Peers::enable_access(uint32_t peer) {
  uint32_t possible = 0;
  check(query_access(peer, &possible));
  if (possible == 0) {
    return fail(LAMINA_UNSUPPORTED, "device ", peer, " has no path to the memory of device ",
                runtime_.ordinal(), "; copy between them instead");
  }
  const Access access = {.location = {.id = static_cast<int>(peer)}};
  if (access.location.id == runtime_.ordinal()) return LAMINA_OK;

  const Scope scope(runtime_);
  check(scope.status());
  check(runtime_.enable_access_from(access.location.id));
  check(pools_.grant(access));
  return pages_.grant(access);
}

}  // namespace lamina::gpu

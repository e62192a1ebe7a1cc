// What all the chains on one driver share.
//
// Lock order, outermost first. A thread takes only locks that come later than those it holds.
//   1. A buffer's mutex
//   2. The reclaim lock
//   3. The layers' locks, from the outermost layer in, and then the driver's
//   4. The capture gate's mutex, or a timeline's
//   5. The mutexes of the stream table, the delayed frees, the postponed frees, the callbacks and
//      the list of links. Nothing is locked or waited for under these.
// Excluding capture and pinning a stream never block, so they fit anywhere. Waiting for their end,
// in `capture_begin` and `stream_close`, is done with no lock held.
#pragma once

#include <lamina/lamina.h>

#include "device/reclaimer.hpp"
#include "stream/stream_table.hpp"

namespace lamina::loader {

struct Device {
  Device(lamina_chain_t* driver_chain, uint32_t position, HostMemory memory)
      : streams(driver_chain, memory), reclaimer(streams.device(), memory), index(position) {}

  DeviceTimeline& timeline() { return streams.device(); }
  CaptureGate& gate() { return timeline().gate(); }

  StreamTable streams;
  Reclaimer reclaimer;
  const uint32_t index;
};

}  // namespace lamina::loader

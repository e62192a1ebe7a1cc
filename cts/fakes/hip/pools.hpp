// What the rest of the simulator needs from the stream-ordered pools.
#pragma once

#include "state.hpp"

namespace lamina::sim {

// The block is idle once `freed` has passed. May wait for the device, if it is nearly full.
void return_to_pool(Region& region, const Point& freed);
// What every synchronisation does: trims the device's pools to their thresholds.
void release_excess_pool_memory(int device);
// What every wait for an event does, however long ago the event was recorded: `waiter` may have at
// once whatever idle block `recorder` may.
void follow_event_dependency(const std::shared_ptr<Stream>& recorder,
                             const std::shared_ptr<Stream>& waiter);

}  // namespace lamina::sim

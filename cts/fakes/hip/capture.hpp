// What graph capture forbids, and where captured work goes.
#pragma once

#include "state.hpp"

namespace lamina::sim {

// For calls that ruin a capture by this thread, or any in global mode, unless this one is relaxed.
void require_no_capture();
// For calls that ruin a capture in any mode.
void require_not_capturing(const Stream& stream);
void require_no_capture_anywhere();

// The graph that work on `stream` goes into, or NULL if the work should run.
Graph* capturing_graph(const std::shared_ptr<Stream>& stream);
void join_capture(const std::shared_ptr<Stream>& stream, const std::shared_ptr<Capture>& capture);

// Calls `queue_on(stream)` now, or at each launch of the graph being captured.
template <class QueueOn>
void run_or_capture(const std::shared_ptr<Stream>& stream, const QueueOn& queue_on) {
  if (Graph* graph = capturing_graph(stream)) {
    graph->nodes.emplace_back(queue_on);
  } else {
    queue_on(stream);
  }
}

}  // namespace lamina::sim

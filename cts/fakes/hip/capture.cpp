#include "capture.hpp"

#include <utility>

#include "scheduler.hpp"

namespace lamina::sim {
namespace {

[[noreturn]] void ruin(Capture& capture, const char* cause,
                       hipError_t error = hipErrorStreamCaptureUnsupported) {
  capture.invalidated = true;
  throw Misuse{error, cause + std::string(", which ruins the capture")};
}

// The capture that the null stream would implicitly take part in.
Capture* capture_blocking(const Stream& stream) {
  if (state().captures.empty() || &stream != null_stream(stream.device).get()) return nullptr;
  for (const auto& capture : state().captures) {
    for (const auto& member : capture->streams) {
      if (member->blocking && member->device == stream.device) return capture.get();
    }
  }
  return nullptr;
}

void require_no_implicit_capture(const Stream& stream) {
  if (Capture* capture = capture_blocking(stream)) {
    ruin(*capture, "the null stream was used while a blocking stream captures",
         hipErrorStreamCaptureImplicit);
  }
}

void require_mode(hipStreamCaptureMode mode) {
  require(mode >= hipStreamCaptureModeGlobal && mode <= hipStreamCaptureModeRelaxed,
          "unknown capture mode");
}

void* add_graph(Handles<GraphHandle>& table, std::shared_ptr<Graph> graph) {
  auto handle = std::make_shared<GraphHandle>();
  handle->graph = std::move(graph);
  return table.add(std::move(handle));
}

hipError_t instantiate(hipGraphExec_t* executable, hipGraph_t graph) {
  void*& out = output(executable);
  out = add_graph(state().executables, state().graphs.get(graph)->graph);
  return hipSuccess;
}

}  // namespace

// A graph owns the memory that it both allocates and frees.
Graph::~Graph() {
  std::erase_if(state().regions, [this](const auto& entry) {
    return entry.second.graph == this && entry.second.freed_in_graph;
  });
}

void require_no_capture() {
  const ThreadState& thread = this_thread();
  if (thread.capture_mode == hipStreamCaptureModeRelaxed) return;
  for (const auto& capture : state().captures) {
    if (capture->thread == &thread && capture->mode != hipStreamCaptureModeRelaxed) {
      ruin(*capture, "called while this thread captures");
    }
    if (capture->mode == hipStreamCaptureModeGlobal &&
        thread.capture_mode == hipStreamCaptureModeGlobal) {
      ruin(*capture, "called while another thread captures in global mode");
    }
  }
}

void require_not_capturing(const Stream& stream) {
  if (stream.capture != nullptr) ruin(*stream.capture, "called on a capturing stream");
  require_no_implicit_capture(stream);
}

void require_no_capture_anywhere() {
  if (!state().captures.empty()) {
    ruin(*state().captures.front(), "called while a stream of any device captures");
  }
}

Graph* capturing_graph(const std::shared_ptr<Stream>& stream) {
  require_no_implicit_capture(*stream);
  if (stream->capture == nullptr) return nullptr;
  require(!stream->capture->invalidated, "the capture is already ruined",
          hipErrorStreamCaptureInvalidated);
  return stream->capture->graph.get();
}

void join_capture(const std::shared_ptr<Stream>& stream, const std::shared_ptr<Capture>& capture) {
  if (stream->capture == capture) return;
  require(stream != null_stream(stream->device), "the null stream cannot capture",
          hipErrorStreamCaptureUnsupported);
  require(stream->capture == nullptr, "the stream already captures", hipErrorIllegalState);
  stream->capture = capture;
  capture->streams.push_back(stream);
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  return enter(__func__, [&] {
    require_mode(output(mode));
    std::swap(*mode, this_thread().capture_mode);
    return hipSuccess;
  });
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
  return enter(__func__, [&] {
    require_mode(mode);
    auto capture = std::make_shared<Capture>();
    capture->mode = mode;
    capture->thread = &this_thread();
    join_capture(find_stream(stream), capture);
    state().captures.push_back(std::move(capture));
    return hipSuccess;
  });
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
  return enter(__func__, [&] {
    output(graph) = nullptr;
    const std::shared_ptr<Stream> origin = find_stream(stream);
    const std::shared_ptr<Capture> capture = origin->capture;
    require(capture != nullptr && capture->streams.front() == origin, "the stream began no capture",
            hipErrorIllegalState);
    require(capture->thread == &this_thread() || capture->mode == hipStreamCaptureModeRelaxed,
            "another thread began the capture", hipErrorIllegalState);
    for (const auto& member : std::exchange(capture->streams, {})) member->capture = nullptr;
    std::erase(state().captures, capture);
    std::shared_ptr<Graph> captured = std::move(capture->graph);
    if (capture->invalidated) return hipErrorStreamCaptureInvalidated;
    *graph = add_graph(state().graphs, std::move(captured));
    return hipSuccess;
  });
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> found = find_stream(stream);
    if (capture_blocking(*found) != nullptr) return hipErrorStreamCaptureImplicit;
    output(status) = found->capture == nullptr     ? hipStreamCaptureStatusNone
                     : found->capture->invalidated ? hipStreamCaptureStatusInvalidated
                                                   : hipStreamCaptureStatusActive;
    return hipSuccess;
  });
}

hipError_t hipGraphInstantiate(hipGraphExec_t* executable, hipGraph_t graph, void** /*error_node*/,
                               char* /*log*/, size_t /*log_size*/) {
  return enter(__func__, [&] { return instantiate(executable, graph); });
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph,
                                        unsigned long long /*flags*/) {
  return enter(__func__, [&] { return instantiate(executable, graph); });
}

hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> found = find_stream(stream);
    require_not_capturing(*found);
    for (const auto& node : state().executables.get(executable)->graph->nodes) node(found);
    return hipSuccess;
  });
}

hipError_t hipGraphDestroy(hipGraph_t graph) {
  return enter_release(__func__, graph, [&] {
    state().graphs.remove(graph);
    return hipSuccess;
  });
}

hipError_t hipGraphExecDestroy(hipGraphExec_t executable) {
  return enter_release(__func__, executable, [&] {
    state().executables.remove(executable);
    return hipSuccess;
  });
}

}  // namespace lamina::sim

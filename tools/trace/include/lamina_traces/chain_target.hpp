// A chain as the target of a Player.
#pragma once

#include <lamina/host.hpp>
#include <lamina_traces/trace.hpp>
#include <vector>

namespace lamina::traces {

class ChainTarget {
 public:
  using Block = lamina_block_t;  // of size 0 unless live

  enum class Streams { kAsRecorded, kHostOnly };

  ChainTarget(Chain chain, const Trace& trace, Streams streams = Streams::kAsRecorded)
      : chain_(std::move(chain)), streams_(trace.stream_count) {
    if (streams == Streams::kHostOnly) return;
    const bool can_create = static_cast<bool>(chain_.capability<lamina_streams_table_t>());
    for (Stream& stream : streams_) {
      stream = can_create ? chain_.create_stream() : chain_.register_stream(nullptr);
    }
  }

  bool allocate(const Event& event, Block& block) { return allocate_from(chain_, event, block); }
  void free(const Event& event, Block& block) { free_to(chain_, event, block); }

  // Why the last allocation failed. Ask before the next call to Lamina.
  Error failure() const { return Error(status_, api().last_error()); }
  const Chain& chain() const { return chain_; }
  lamina_stream_t* stream_of(const Event& event) const { return streams_[event.stream].get(); }

  // `source` is the target's chain, or one that is stacked on it.
  bool allocate_from(const Chain& source, const Event& event, Block& block) {
    request_.size = event.size;
    request_.alignment = uint64_t{1} << event.alignment_log2;
    status_ = api().block_allocate(source.get(), &request_, stream_of(event), &block);
    return status_ == LAMINA_OK;
  }
  void free_to(const Chain& source, const Event& event, Block& block) const {
    check(api().block_free(source.get(), &block, stream_of(event)));
    block.span.size = 0;
  }

 private:
  Chain chain_;
  std::vector<Stream> streams_;  // an empty one is LAMINA_HOST_STREAM
  lamina_request_t request_{};
  lamina_status_t status_ = LAMINA_OK;
};

}  // namespace lamina::traces

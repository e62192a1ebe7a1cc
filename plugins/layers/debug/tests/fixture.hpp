// For the tests of `debug`: a chain whose findings are kept.
#pragma once

#include <lamina_test/layer_test.hpp>

namespace lamina::test {

// Exported and never inlined, so that call stacks can name it.
[[gnu::noinline, gnu::visibility("default")]] inline lamina_block_t allocate_here(
    const Chain& chain, uint64_t size) {
  return chain.allocate_block({.size = size});
}

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;

// A finding's kind, serial and offset.
using Seen = std::tuple<uint32_t, uint64_t, int64_t>;

class Debug : public LayerTest {
 protected:
  void TearDown() override {
    LayerTest::TearDown();
    EXPECT_THAT(take(), IsEmpty());
  }

  void start(const std::string& layers = "debug") {
    stack(layers);
    findings_ = chain_.capability<lamina_findings_table_t>();
    findings_->set_handler(
        findings_.context,
        [](void* user, const lamina_finding_t* finding) {
          auto& self = *static_cast<Debug*>(user);
          self.seen_.emplace_back(finding->kind, finding->serial, finding->offset);
          self.message_ = finding->message;
          self.stack_ = finding->stack;
          self.free_stack_ = finding->free_stack;
        },
        this);
  }
  std::vector<Seen> take() { return std::exchange(seen_, {}); }
  std::vector<Seen> check_now() {
    check(findings_->check(findings_.context));
    return take();
  }

  // Writes one byte as a stray kernel would, where no range is checked.
  void poke(const lamina_block_t& block, int64_t offset,
            lamina_stream_t* stream = LAMINA_HOST_STREAM) {
    const lamina_span_t span = slice(block.span, static_cast<uint64_t>(offset), 1);
    check(transfer_->fill(transfer_.context, &span, 0x11, 1, stream));
  }
  std::vector<uint8_t> bytes_of(const lamina_block_t& block) {
    std::vector<uint8_t> bytes(block.span.size);
    check(transfer_->read(transfer_.context, &block.span, bytes.data()));
    return bytes;
  }
  lamina_status_t try_put(const lamina_block_t& block) {
    return api().block_free(chain_.get(), &block, LAMINA_HOST_STREAM);
  }

  Capability<lamina_transfer_table_t> transfer_ = driver_.capability<lamina_transfer_table_t>();
  Capability<lamina_findings_table_t> findings_;
  std::vector<Seen> seen_;
  std::string message_;
  std::string stack_;
  std::string free_stack_;
};

}  // namespace lamina::test

// R10: memory between processes.
#include <filesystem>
#include <optional>

#include "partner.hpp"

namespace lamina::cts {
namespace {

constexpr uint64_t kSharedSize = 20'001;
constexpr std::array kSharedTypes = {LAMINA_EXTERNAL_FD, LAMINA_EXTERNAL_IPC_HANDLE};

bool is_exportable(const Chain& chain, const lamina_request_t& request) {
  return has_all(api().chain_query_compatibility(chain.get(), &request, nullptr),
                 LAMINA_COMPATIBILITY_EXPORTABLE);
}

bool is_open(int descriptor) { return fcntl(descriptor, F_GETFD) >= 0; }

ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

// As if its exporter were not Lamina, so that a case may change it.
lamina_external_t unsealed(lamina_external_t piece) {
  piece.checksum = 0;
  return piece;
}

class R10Compatibility : public Conformance {
 protected:
  void expect_true_answers() const {
    for (lamina_request_t request : request_per_heap(kSharedSize)) {
      request.usage |= LAMINA_USAGE_SHARING_EXPORT;
      for (const uint32_t type : {0U, LAMINA_EXTERNAL_FD, LAMINA_EXTERNAL_IPC_HANDLE}) {
        SCOPED_TRACE(concat("memory type ", request.memory_type, ", export type ", type));
        request.export_type = type;
        const lamina_status_t status = guard([&] {
          const uint32_t exported = Shared::of(chain.allocate(request)).pieces().front().type;
          EXPECT_TRUE(type == 0 || exported == type);
        });
        if (is_exportable(chain, request)) {
          EXPECT_EQ(status, LAMINA_OK) << api().last_error();
        } else {
          EXPECT_TRUE(refused(status, LAMINA_UNSUPPORTED));
        }
      }
    }
  }
};

TEST_F(R10Compatibility, SaysWhetherAnExportWillWork) { expect_true_answers(); }

TEST_F(R10Compatibility, SaysNoWhereALayerHidesSharing) {
  assemble(subject().layers, "hide=true");
  EXPECT_FALSE(is_exportable(chain, {.size = kSharedSize, .usage = LAMINA_USAGE_SHARING_EXPORT}));
  expect_true_answers();
}

TEST_F(R10Compatibility, ABufferThatDidNotAskIsNotExported) {
  const Buffer buffer = chain.allocate({.size = kSharedSize});
  EXPECT_TRUE(refused(guard([&] { Shared::of(buffer); }), LAMINA_UNSUPPORTED));
}

// Skips where the chain cannot share.
class R10Handles : public WithTransfer {
 protected:
  void SetUp() override {
    WithTransfer::SetUp();
    for (const uint32_t type : kSharedTypes) {
      if (is_exportable(chain, {.size = kSharedSize, .export_type = type})) types.push_back(type);
    }
    if (types.empty()) GTEST_SKIP() << "the chain exports neither descriptors nor IPC handles";
  }

  bool has_descriptors() const { return types.front() == LAMINA_EXTERNAL_FD; }
  Buffer exportable(uint32_t type, uint32_t seed = 0) const {
    return chain.allocate({.size = kSharedSize, .export_type = type}, LAMINA_HOST_STREAM,
                          pattern(kSharedSize, seed).data());
  }
  lamina_status_t try_import(const lamina_external_t& piece) const {
    lamina_buffer_t* made = nullptr;
    const lamina_status_t status =
        api().buffer_import(chain.get(), nullptr, &piece, nullptr, nullptr, &made);
    api().buffer_release(made);
    return status;
  }

  std::vector<uint32_t> types;
};

TEST_F(R10Handles, ATruncatedOrDamagedOneIsRefused) {
  for (const uint32_t type : types) {
    const Buffer buffer = exportable(type);
    const Shared shared = Shared::of(buffer);
    const lamina_external_t& whole = shared.pieces().front();
    for (size_t at = offsetof(lamina_external_t, address); at < sizeof(whole); ++at) {
      SCOPED_TRACE(concat("type ", type, ", byte ", at));
      lamina_external_t damaged = whole;
      reinterpret_cast<uint8_t*>(&damaged)[at] ^= 1;
      EXPECT_TRUE(refused(try_import(damaged), LAMINA_INVALID_ARGUMENT));
      lamina_external_t truncated{};
      std::memcpy(&truncated, &whole, at);
      if (std::memcmp(&truncated, &whole, sizeof(whole)) == 0) continue;
      EXPECT_TRUE(refused(try_import(truncated), LAMINA_INVALID_ARGUMENT));
    }
  }
}

TEST_F(R10Handles, AForeignOneIsRefused) {
  for (const uint32_t type : types) {
    const Buffer buffer = exportable(type);
    const Shared shared = Shared::of(buffer);
    lamina_external_t piece = unsealed(shared.pieces().front());
    set_format(piece, "someone-elses");
    EXPECT_TRUE(refused(try_import(piece), LAMINA_UNSUPPORTED));
    EXPECT_NE(std::string_view(api().last_error()).find("someone-elses"), std::string_view::npos);
  }
}

TEST_F(R10Handles, ARangeOutsideTheObjectIsRefused) {
  for (const uint32_t type : types) {
    const Buffer buffer = exportable(type);
    const Shared shared = Shared::of(buffer);
    lamina_external_t piece = unsealed(shared.pieces().front());
    for (const uint64_t offset : {piece.object_size - kSharedSize + 1, UINT64_MAX - 1}) {
      piece.offset = offset;
      EXPECT_TRUE(refused(try_import(piece), LAMINA_OUT_OF_RANGE));
    }
  }
}

TEST_F(R10Handles, AStaleDescriptorIsRefused) {
  if (!has_descriptors()) GTEST_SKIP() << "the chain exports no descriptors";
  const Buffer buffer = exportable(LAMINA_EXTERNAL_FD);
  lamina_external_t piece = Shared::of(buffer).pieces().front();
  EXPECT_TRUE(refused(try_import(piece), LAMINA_INVALID_ARGUMENT)) << "it is closed";
  const Descriptor other(open("/dev/null", O_RDWR | O_CLOEXEC));
  piece.fd = other.get();
  EXPECT_TRUE(refused(try_import(piece), LAMINA_INVALID_ARGUMENT)) << "it is another file";
  EXPECT_TRUE(is_open(other.get())) << "a failed import closed the descriptor";
}

TEST_F(R10Handles, TheCallerOwnsEachDescriptor) {
  if (!has_descriptors()) GTEST_SKIP() << "the chain exports no descriptors";
  Buffer buffer = exportable(LAMINA_EXTERNAL_FD);
  const Shared kept = Shared::of(buffer);
  const int descriptor = kept.pieces().front().fd;
  EXPECT_EQ(fcntl(descriptor, F_GETFD), FD_CLOEXEC);

  const Buffer imported = Shared::of(buffer).import_into(chain);
  EXPECT_TRUE(same_bytes(contents(imported), pattern(kSharedSize))) << "with its descriptor closed";
  kept.import_into(chain);
  buffer.reset();
  chain.trim();
  ASSERT_TRUE(is_open(descriptor)) << "an import or a release closed the caller's descriptor";
  EXPECT_TRUE(same_bytes(contents(kept.import_into(chain)), pattern(kSharedSize)));
}

TEST_F(R10Handles, NoDescriptorLeaks) {
  if (!has_descriptors()) GTEST_SKIP() << "the chain exports no descriptors";
  const auto round = [&] {
    const Buffer buffer = exportable(LAMINA_EXTERNAL_FD);
    Shared::of(buffer).import_into(chain);
    chain.trim();
  };
  // A vendor's runtime may open some of its own on first use.
  constexpr ptrdiff_t kRounds = 4;
  round();
  const ptrdiff_t before = open_descriptors();
  for (ptrdiff_t count = 0; count < kRounds; ++count) round();
  EXPECT_LT(open_descriptors() - before, kRounds);
}

// The cases share one partner, because a vendor's runtime takes about a second to start.
class R10Processes : public R10Handles {
 protected:
  static void TearDownTestSuite() { running.reset(); }
  void TearDown() override {
    if (running && guard([] { running->release_all(); }) != LAMINA_OK) running.reset();
    R10Handles::TearDown();
  }

  static Partner& partner() { return running ? *running : running.emplace(subject().spec); }
  static void kill_partner() {
    partner().kill();
    running.reset();
  }

  // Both ways, so that a copy cannot pass.
  void expect_partner_shares(const lamina_span_t& span, const Shared& shared) const {
    const auto transfer = chain.capability<lamina_transfer_table_t>();
    // Twice, as for two tensors in one slab.
    partner().import(shared);
    partner().import(shared);
    check(transfer->write(transfer.context, pattern(span.size, 1).data(), &span));
    EXPECT_TRUE(same_bytes(partner().read(), pattern(span.size, 1)));
    partner().write(2);
    EXPECT_TRUE(same_bytes(read(span), pattern(span.size, 2)));
    partner().release_all();
  }

 private:
  static inline std::optional<Partner> running;
};

TEST_F(R10Processes, ExchangeAPattern) {
  for (const uint32_t type : types) {
    SCOPED_TRACE(concat("type ", type));
    const Buffer buffer = exportable(type);
    expect_partner_shares(buffer.info().span, Shared::of(buffer));
    const Buffer part = buffer.subspan(4099, 5000);
    expect_partner_shares(part.info().span, Shared::of(part));

    const uint64_t held = held_bytes(driver());
    const Buffer theirs = partner().export_new(type, kSharedSize, 3).import_into(chain);
    EXPECT_TRUE(same_bytes(contents(theirs), pattern(kSharedSize, 3)));
    theirs.fill(0x5A);
    EXPECT_TRUE(same_bytes(partner().read(), Bytes(kSharedSize, 0x5A)));
    EXPECT_EQ(held_bytes(driver()), held) << "R4: an import counts in no statistic";
    EXPECT_TRUE(refused(guard([&] { Shared::of(theirs); }), LAMINA_UNSUPPORTED));
  }
}

TEST_F(R10Processes, TheWholeObjectShowsNoOtherBytes) {
  for (const uint32_t type : types) {
    SCOPED_TRACE(concat("type ", type));
    chain.allocate({.size = 2 * kSharedSize, .export_type = type}).fill(0xEE);
    const Buffer before = exportable(type, 1);
    const Buffer buffer = exportable(type);
    const Buffer after = exportable(type, 2);

    lamina_external_t piece{};
    check(api().buffer_export(buffer.get(), type, &piece));
    Bytes expected(piece.object_size);
    std::copy_n(pattern(kSharedSize).begin(), kSharedSize, &expected.at(piece.offset));
    piece.offset = 0;
    piece.size = piece.object_size;
    partner().import(Shared::of(unsealed(piece)));
    EXPECT_TRUE(same_bytes(partner().read(), expected));
    partner().release_all();
  }
}

TEST_F(R10Processes, ExportedMemoryIsNeitherMovedNorReused) {
  for (const uint32_t type : types) {
    SCOPED_TRACE(concat("type ", type));
    Buffer buffer = exportable(type);
    partner().import(Shared::of(buffer));
    // An IPC handle's exporter must keep the memory.
    if (type == LAMINA_EXTERNAL_FD) buffer.reset();
    chain.allocate({.size = kSharedSize}).fill(0xEE);
    exportable(type, 1);
    chain.trim();
    EXPECT_TRUE(same_bytes(partner().read(), pattern(kSharedSize)));
    partner().release_all();
  }
}

// The vendors' IPC calls refuse virtual memory, and name a whole allocation rather than a block.
TEST_F(R10Processes, AnOrdinaryBlockIsSharedAtItsOffsetOrRefused) {
  const std::vector<lamina_block_t> blocks = allocate_each({1000, 3000, kMiB + 512, 2 * kMiB});
  for (const lamina_block_t& block : {blocks[1], blocks[3]}) {
    SCOPED_TRACE(concat(block.span.size, " bytes"));
    std::optional<Shared> shared;
    const lamina_status_t status = guard([&] { shared = Shared::of(chain, block.span); });
    if (status == LAMINA_OK) {
      expect_partner_shares(block.span, *shared);
    } else {
      EXPECT_TRUE(refused(status, LAMINA_UNSUPPORTED));
    }
  }
  free_each(blocks);
}

TEST_F(R10Processes, WhenTheExporterDiesTheBytesStayOrThereIsAnError) {
  std::vector<Buffer> imported;
  std::vector<Shared> pending;
  for (const uint32_t type : types) {
    imported.push_back(partner().export_new(type, kSharedSize, 1).import_into(chain));
    pending.push_back(partner().export_new(type, kSharedSize, 2));
  }
  kill_partner();

  for (size_t index = 0; index < types.size(); ++index) {
    SCOPED_TRACE(concat("type ", types[index]));
    const auto expect_bytes = [&](auto get_buffer, uint32_t seed, lamina_status_t excuse) {
      const lamina_status_t status = guard(
          [&] { EXPECT_TRUE(same_bytes(contents(get_buffer()), pattern(kSharedSize, seed))); });
      if (status == LAMINA_OK) return;
      EXPECT_NE(types[index], LAMINA_EXTERNAL_FD) << api().last_error();
      EXPECT_TRUE(refused(status, excuse));
    };
    expect_bytes([&] { return imported[index]; }, 1, LAMINA_DEVICE_ERROR);
    expect_bytes([&] { return pending[index].import_into(chain); }, 2, LAMINA_INVALID_ARGUMENT);
  }
}

}  // namespace
}  // namespace lamina::cts

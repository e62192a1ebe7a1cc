#include "snapshot_file.hpp"

#include <array>
#include <cinttypes>
#include <lamina/block.hpp>
#include <lamina/error.hpp>

namespace lamina::explain {
namespace {

// Memory that is in no known block is shown from here on, where no device has any.
constexpr uint64_t kFirstMadeUpAddress = uint64_t{1} << 62;

// Protocol 2, as far as plain data needs it.
class Pickler {
 public:
  explicit Pickler(std::FILE* file) : file_(file) { put("\x80\x02"); }
  void finish() { put("."); }

  void number(uint64_t value) {
    if (value <= UINT8_MAX) return put("K", value, 1);
    if (value <= INT32_MAX) return put("J", value, 4);
    put("\x8A\x08", value, 8);
  }
  void text(std::string_view value) {
    shared(texts_, value, [&] {
      put("X", value.size(), 4);
      put(value);
    });
  }
  void field(std::string_view key, uint64_t value) {
    text(key);
    number(value);
  }
  void field(std::string_view key, std::string_view value) {
    text(key);
    text(value);
  }
  void pair(uint64_t first, uint64_t second) {
    number(first);
    number(second);
    put("\x86");
  }

  template <class Fields>
  void dict(Fields fields) {
    put("}(");
    fields();
    put("u");
  }
  // Follow each item with `append`.
  void list() { put("]"); }
  void append() { put("a"); }

  // Writes a value the first time that its key is seen, and afterwards only a reference.
  template <class Memo, class Key, class Write>
  void shared(Memo& memo, const Key& key, Write write) {
    if (const auto found = memo.find(key); found != memo.end()) {
      return found->second <= UINT8_MAX ? put("h", found->second, 1) : put("j", found->second, 4);
    }
    write();
    put("r", memo_size_, 4);
    memo.emplace(key, memo_size_++);
  }

 private:
  void put(std::string_view bytes, uint64_t argument = 0, int argument_bytes = 0) {
    for (const char byte : bytes) putc_unlocked(byte, file_);
    for (int i = 0; i < argument_bytes; ++i) {
      putc_unlocked(static_cast<uint8_t>(argument >> (8 * i)), file_);
    }
  }

  std::FILE* file_;
  std::map<std::string, uint32_t, std::less<>> texts_;
  uint32_t memo_size_ = 0;
};

class SnapshotWriter {
 public:
  SnapshotWriter(std::FILE* file, const Refusal& refusal) : out_(file), refusal_(refusal) {}

  void write(const Window& window) {
    out_.dict([&] {
      out_.text("device_traces");
      out_.list();
      for (uint32_t device = 0; device <= refusal_.device; ++device) {
        out_.list();
        if (device == refusal_.device) write_history(window);
        out_.append();
      }
      out_.text("segments");
      out_.list();
      write_segments(window);
    });
    out_.finish();
  }

 private:
  // The address of a `snapshot` entry is the bytes that were reserved up to it.
  void write_reserved(uint64_t bytes) { write_entry("snapshot", {.address = bytes}); }

  void write_history(const Window& window) {
    for (const Event& event : window.events) {
      if (event.action == Action::kReserve) {
        write_reserved(event.size);
      } else {
        write_entry(event.action == Action::kFree ? "free_completed" : "alloc", event);
      }
    }
    const lamina_refusal_t& figures = refusal_.figures;
    out_.dict([&] {
      write_request("oom", refusal_.request);
      out_.field("device_free", figures.free_bytes);
      if ((figures.flags & LAMINA_REFUSAL_BUDGET) != 0) {
        out_.field("budget", figures.total_bytes);
      } else if (figures.total_bytes != 0) {
        out_.field("device_total", figures.total_bytes);
      }
      if (figures.process_bytes != 0) out_.field("process_total", figures.process_bytes);
      if ((figures.flags & LAMINA_REFUSAL_CAPTURE) != 0) out_.field("capturing", 1);
    });
    out_.append();
    write_reserved(refusal_.held_bytes);
  }

  void write_entry(std::string_view action, const Event& event) {
    out_.dict([&] {
      write_request(action, event);
      out_.field("addr", event.address);
    });
    out_.append();
  }

  void write_request(std::string_view action, const Event& event) {
    out_.field("action", action);
    out_.field("size", event.size);
    out_.field("stream", event.stream);
    out_.text("pool_id");
    out_.pair(event.pool, 0);
    write_frames(event.stack);
  }

  // Each block is a segment of its own, since the layer does not know what lies between them.
  void write_segments(const Window& window) {
    uint64_t listed = 0;
    for (const Event& block : window.live) {
      write_segment(block, "active_allocated");
      listed += block.size;
    }
    const auto write_rest = [&](uint64_t size, uint32_t pool, std::string_view state) {
      if (size == 0) return;
      write_segment({.address = kFirstMadeUpAddress + listed, .size = size, .pool = pool}, state);
      listed += size;
    };
    write_rest(refusal_.untracked_bytes, 0, "active_allocated");
    for (const auto& [pool, idle] : refusal_.idle_bytes_by_pool) write_rest(idle, pool, "inactive");
    write_rest(excess(refusal_.held_bytes, listed), 0, "inactive");
  }

  void write_segment(const Event& block, std::string_view state) {
    out_.dict([&] {
      out_.field("device", refusal_.device);
      out_.field("address", block.address);
      out_.field("total_size", block.size);
      out_.field("stream", block.stream);
      out_.text("segment_pool_id");
      out_.pair(block.pool, 0);
      out_.text("blocks");
      out_.list();
      out_.dict([&] {
        out_.field("address", block.address);
        out_.field("size", block.size);
        out_.field("requested_size", block.size);
        out_.field("state", state);
        write_frames(block.stack);
      });
      out_.append();
    });
    out_.append();
  }

  void write_frames(lamina_stack_t stack) {
    out_.text("frames");
    out_.shared(stacks_, stack, [&] {
      out_.list();
      api().stacks->visit(
          stack,
          [](void* self, const lamina_frame_t* frame) {
            guard([&] { static_cast<SnapshotWriter*>(self)->write_frame(*frame); });
          },
          this);
    });
  }

  void write_frame(const lamina_frame_t& frame) {
    std::string name = *frame.function != '\0' ? frame.function : "?";
    std::string file = frame.file;
    if (frame.kind == LAMINA_FRAME_OTHER_THREAD) {
      name = "started from";
      file = "<another thread>";
    } else if (frame.kind == LAMINA_FRAME_NATIVE) {
      std::array<char, 24> offset{};
      std::snprintf(offset.data(), offset.size(), "+0x%" PRIx64, frame.address);
      file += offset.data();
    }
    out_.shared(frames_, concat(name, '\n', file, '\n', frame.line), [&] {
      out_.dict([&] {
        out_.field("name", name);
        out_.field("filename", file);
        out_.field("line", frame.line);
      });
    });
    out_.append();
  }

  Pickler out_;
  const Refusal& refusal_;
  std::unordered_map<lamina_stack_t, uint32_t> stacks_;
  std::unordered_map<std::string, uint32_t> frames_;
};

}  // namespace

void write_snapshot(std::FILE* file, const Window& window, const Refusal& refusal) {
  SnapshotWriter(file, refusal).write(window);
}

}  // namespace lamina::explain

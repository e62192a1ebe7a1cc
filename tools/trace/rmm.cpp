// RMM's log: [Thread,]Time,Action,Pointer,Size,Stream. Rows count in the file's order, so neither
// the thread nor the time is read.
#include <algorithm>
#include <set>

#include "formats.hpp"

namespace lamina::traces {
namespace {

const Names kActionColumn = {"action"};
const Names kPointerColumn = {"pointer"};

class RmmReader {
 public:
  explicit RmmReader(const Header& header)
      : action_(header.require(kActionColumn)),
        pointer_(header.require(kPointerColumn)),
        size_(header.require(kSizeColumn)),
        stream_(header.find({"stream"})) {}

  Trace read(Input& input, const Header& header) && {
    if (!stream_) builder_.warn("there is no column 'stream', so all events are on one");
    const size_t width = std::max({action_, pointer_, size_, stream_.value_or(0)}) + 1;
    read_rows(input, header, width, builder_, [this](const Row& row) { take(row); });
    return std::move(builder_).finish();
  }

 private:
  void take(const Row& row) {
    if (stream_ && row.open_column == stream_ && is_cut_stream(row.cells[*stream_])) {
      warn_of_cut_line(builder_, row.line);
      return;
    }
    if (row.open_column == size_ || row.open_column == pointer_) warn_of_open_line(builder_, row);

    const bool is_free = row.is(action_, "free");
    const bool failed = row.is(action_, "allocate failure");
    if (!is_free && !failed && !row.is(action_, "allocate")) {
      row.reject(action_, "is none of 'allocate', 'free' and 'allocate failure'");
    }
    const Call call{.address = row.address(pointer_),
                    .size = row.whole_number(size_),
                    .stream = stream_ ? row.address(*stream_) : 0,
                    .place = row.line};
    if (stream_ && stream_texts_.size() < kMaxStreams) stream_texts_.insert(row.cells[*stream_]);

    if (is_free) {
      builder_.free(call.address == 0 ? Call{} : call);
    } else if (failed || (call.address == 0 && call.size != 0)) {
      builder_.fail({call.stream}, {.size = std::min(call.size, kMaxBlockBytes)});
    } else {
      builder_.allocate(call);
    }
  }

  // Whether `text` is only the start of a stream's name.
  bool is_cut_stream(const std::string& text) const {
    const auto next = stream_texts_.lower_bound(text);
    if (next != stream_texts_.end() && next->starts_with(text)) return *next != text;
    return text == "0x";
  }

  size_t action_;
  size_t pointer_;
  size_t size_;
  std::optional<size_t> stream_;
  std::set<std::string> stream_texts_;
  Builder builder_{"RMM log", "line"};
};

}  // namespace

int count_rmm_columns(const Header& header) {
  return int{header.has(kActionColumn)} + int{header.has(kPointerColumn)} +
         int{header.has(kSizeColumn)};
}

Trace read_rmm(Input& input, const Header& header) { return RmmReader(header).read(input, header); }

}  // namespace lamina::traces

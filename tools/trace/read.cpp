// Tells the formats apart by their first bytes.
#include <algorithm>
#include <array>

#include "errors.hpp"
#include "formats.hpp"

namespace lamina::traces {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kBlanks = " \t\r\n";

struct Container {
  std::string_view magic;
  std::string_view advice;
  size_t offset = 0;
};

constexpr std::array kOtherContainers = {
    Container{"PK\x03\x04", "a zip archive or a workbook; unpack it, or save the sheet as CSV"},
    Container{"\xD0\xCF\x11\xE0", "a workbook; save the sheet as CSV"},
    Container{"\x1F\x8B", "gzipped twice; decompress it once"},
    Container{"\x28\xB5\x2F\xFD", "compressed with zstd; decompress it first"},
    Container{"\xFD\x37zXZ\0"sv, "compressed with xz; decompress it first"},
    Container{"BZh", "compressed with bzip2; decompress it first"},
    Container{"ustar", "a tar archive; unpack it, and name the trace in it", 257},
    Container{"7z\xBC\xAF", "a 7z archive; unpack it, and name the trace in it"},
    Container{"SQLite format 3", "an SQLite database, which is no trace of allocations"},
    Container{"version https://git-lfs",
              "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"},
    Container{"/annex/objects/",
              "a git-annex pointer, not the file itself; fetch that with `git annex get`"},
    Container{"<!doctype html", "a web page; if it was a download, fetch the raw file"},
    Container{"<!DOCTYPE html", "a web page; if it was a download, fetch the raw file"},
    Container{"\xFF\xFE\0\0"sv, "UTF-32; save it as UTF-8"},
    Container{"\0\0\xFE\xFF"sv, "UTF-32; save it as UTF-8"},
    Container{"\xFF\xFE", "UTF-16; save it as UTF-8"},
    Container{"\xFE\xFF", "UTF-16; save it as UTF-8"},
    Container{"(dp", "a pickle of protocol 0; save it with protocol 2 or later"},
    Container{"}q", "a pickle of protocol 1; save it with protocol 2 or later"},
};

// With no byte-order mark, it shows by a zero beside each letter.
bool is_utf16(std::string_view head) {
  constexpr size_t kBytesChecked = 8;
  if (head.size() < kBytesChecked) return false;
  for (size_t i = 1; i < kBytesChecked; ++i) {
    if ((head[i] == '\0') == (head[i - 1] == '\0')) return false;
  }
  return true;
}

void refuse_other_kinds(std::string_view head) {
  for (const Container& container : kOtherContainers) {
    if (head.substr(std::min(container.offset, head.size())).starts_with(container.magic)) {
      refuse("it is {}", container.advice);
    }
  }
  if (is_utf16(head)) refuse("it is UTF-16; save it as UTF-8");
}

void refuse_old_rmm_log(std::string_view head) {
  const auto is_old = [](const Header& header) {
    return header.has({"event type"}) && header.has({"device id"}) && header.has({"address"});
  };
  if (!find_header(head, is_old)) return;
  refuse(
      "it is a log of RMM's from 2019, with the columns of rmm.csv_log(); record it with the "
      "logging adaptor of RMM 0.14 or later");
}

std::optional<Trace> read_table(Input& input, int columns) {
  const std::optional<Header> header = find_header(input.peek(), [&](const Header& candidate) {
    return std::max(count_rmm_columns(candidate), count_minimalloc_columns(candidate)) >= columns;
  });
  if (!header) return std::nullopt;
  return count_rmm_columns(*header) >= columns ? read_rmm(input, *header)
                                               : read_minimalloc(input, *header);
}

// A table's title may start with a bracket too, as in "[run 7]".
bool starts_as_json(std::string_view text) {
  const size_t second = text.find_first_not_of(kBlanks, 1);
  if (second == std::string_view::npos) return false;
  if (text[0] == '{') return text[second] == '"' || text[second] == '}';
  return text[0] == '[' && (text[second] == '{' || text[second] == '[' || text[second] == ']');
}

Trace read_any(Input& input, const ReadOptions& options) {
  const std::string_view head = input.peek();
  const size_t start = head.find_first_not_of(kBlanks);
  if (start == std::string_view::npos) refuse("it is empty");
  if (head.front() == '\x80') return read_snapshot(input, parse_pickle, options.device);
  refuse_other_kinds(head);
  if (starts_as_json(head.substr(start))) return read_snapshot(input, parse_json, options.device);
  // Its columns Start, End and Size would pass for a MiniMalloc table.
  refuse_old_rmm_log(head);
  if (auto trace = read_table(input, kNeededColumns)) return std::move(*trace);
  // JSON that starts with a comment, or is damaged.
  if (head[start] == '{' || head[start] == '[' || head[start] == '/') {
    return read_snapshot(input, parse_json, options.device);
  }
  // A header that lacks one column gets its reader's message, which names it.
  if (auto trace = read_table(input, kNeededColumns - 1)) return std::move(*trace);
  const std::string_view line = head.substr(start, head.find_first_of("\r\n", start) - start);
  const auto is_plain = [](char byte) { return byte == '\t' || (byte >= ' ' && byte <= '~'); };
  const std::string_view text(line.begin(), std::find_if_not(line.begin(), line.end(), is_plain));
  const bool is_binary = text.empty() || head.find('\0') != std::string_view::npos;
  refuse(
      "it {}, and is no known trace: expected a PyTorch snapshot (pickle or JSON), "
      "or within 100 lines the header of an RMM log (Thread,Time,Action,Pointer,Size,Stream) or of "
      "a MiniMalloc table (id,lower,upper,size)",
      is_binary ? "is not plain text" : fmt::format("starts with '{}'", printable(text, 40)));
}

}  // namespace

Trace read_trace(const std::string& path, const ReadOptions& options) {
  try {
    Input input(path, options.progress);
    Trace trace = read_any(input, options);
    if (options.device && !trace.device) {
      trace.warnings.emplace_back("this format has no devices to choose from; all of it is used");
    }
    return trace;
  } catch (const BadTrace& error) {
    refuse("{}: {}", printable_end(path, 400), error.what());
  }
}

}  // namespace lamina::traces

// Tells the formats apart by their first bytes.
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
};

constexpr std::array kOtherContainers = {
    Container{"PK\x03\x04", "a zip archive or a workbook; unpack it, or save the sheet as CSV"},
    Container{"\xD0\xCF\x11\xE0", "a workbook; save the sheet as CSV"},
    Container{"\x1F\x8B", "gzipped twice; decompress it once"},
    Container{"\x28\xB5\x2F\xFD", "compressed with zstd; decompress it first"},
    Container{"\xFD\x37zXZ\0"sv, "compressed with xz; decompress it first"},
    Container{"BZh", "compressed with bzip2; decompress it first"},
    Container{"\xFF\xFE", "UTF-16; save it as UTF-8"},
    Container{"\xFE\xFF", "UTF-16; save it as UTF-8"},
    Container{"(dp", "a pickle of protocol 0; save it with protocol 2 or later"},
    Container{"}q", "a pickle of protocol 1; save it with protocol 2 or later"},
};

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
  for (const Container& container : kOtherContainers) {
    if (head.starts_with(container.magic)) refuse("it is {}", container.advice);
  }
  if (starts_as_json(head.substr(start))) return read_snapshot(input, parse_json, options.device);
  if (auto trace = read_table(input, kNeededColumns)) return std::move(*trace);
  // JSON that starts with a comment, or is damaged.
  if (head[start] == '{' || head[start] == '[' || head[start] == '/') {
    return read_snapshot(input, parse_json, options.device);
  }
  // A header that lacks one column gets its reader's message, which names it.
  if (auto trace = read_table(input, kNeededColumns - 1)) return std::move(*trace);
  refuse(
      "it starts with '{}', and is no known trace: expected a PyTorch snapshot (pickle or JSON), "
      "or within 100 lines the header of an RMM log (Thread,Time,Action,Pointer,Size,Stream) or of "
      "a MiniMalloc table (id,lower,upper,size)",
      printable(head.substr(start, head.find_first_of("\r\n", start) - start), 40));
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
    refuse("{}: {}", printable(path, 400), error.what());
  }
}

}  // namespace lamina::traces

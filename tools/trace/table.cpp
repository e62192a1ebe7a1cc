#include "table.hpp"

#include <strings.h>

#include <algorithm>
#include <cctype>

#include "errors.hpp"
#include "splitter.hpp"

namespace lamina::traces {
namespace {

constexpr std::string_view kSeparators = ",;\t| ";
constexpr size_t kMaxHeaderLine = 100;
constexpr size_t kMaxHeaderBytes = 16 << 10;

std::string_view trim(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  for (size_t before = 0; before != text.size() && !text.empty();) {
    before = text.size();
    if (text.front() == ' ' || text.front() == '\t') text.remove_prefix(1);
    if (text.ends_with(' ') || text.ends_with('\t')) text.remove_suffix(1);
    if (text.starts_with(kNoBreakSpace)) text.remove_prefix(2);
    if (text.ends_with(kNoBreakSpace)) text.remove_suffix(2);
  }
  return text;
}

struct HeaderSink final : CellSink {
  std::vector<std::string> names;

  void cell(std::string_view text) override {
    for (char& letter : names.emplace_back(trim(text))) {
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
  }
  void end_row(int /*terminator*/) override {}
};

class RowSink final : public CellSink {
 public:
  RowSink(const Header& header, size_t width, Builder& builder,
          const std::function<void(const Row&)>& visit)
      : header_(header), width_(width), builder_(builder), visit_(visit) {
    row_.header = &header;
    row_.cells.resize(header.names.size());
    row_.line = header.line;
  }

  void cell(std::string_view text) override {
    bytes_ += text.size() + 1;
    if (bytes_ > kMaxTextBytes) refuse_long_row();
    text = trim(text);
    if (count_ < row_.cells.size()) {
      row_.cells[count_] = text;
    } else {
      overflows_ = overflows_ || !text.empty();
    }
    ++count_;
    filled_ += text.empty() ? 0 : 1;
    for (const char character : text) inner_lines_ += character == '\n' ? 1 : 0;
  }

  void end_row(int terminator) override {
    const bool ends_crlf = terminator == '\n' && after_cr_ && count_ == 0;
    after_cr_ = terminator == '\r';
    if (filled_ != 0 && row_.line != header_.line) take_row(terminator == kEndOfFile);
    row_.line += inner_lines_ + (ends_crlf ? 0 : 1);
    count_ = filled_ = bytes_ = inner_lines_ = 0;
    overflows_ = false;
  }

  void finish() {
    if (short_line_ != 0) warn_of_cut_line(builder_, short_line_);
  }

  uint64_t line() const { return row_.line; }
  [[noreturn]] void refuse_long_row() const {
    refuse("line {} is longer than the limit of {} MiB; look for a quote that is never closed",
           row_.line, kMaxTextBytes >> 20);
  }

 private:
  void take_row(bool open) {
    if (count_ < width_ && row_.cells[0].starts_with('#')) return;
    if (short_line_ != 0) {
      refuse("line {} has fewer cells than the header on line {}; complete or remove it",
             short_line_, header_.line);
    }
    if (open && inner_lines_ != 0) refuse("line {} has a quote that is never closed", row_.line);
    if (overflows_) {
      refuse("line {} has more cells than the header on line {}; look for a stray '{}'", row_.line,
             header_.line, printable({&header_.separator, 1}));
    }
    if (count_ < width_ || (open && count_ == width_ && row_.cells[count_ - 1].empty())) {
      short_line_ = row_.line;
      return;
    }
    if (repeats_header()) return;
    for (size_t column = count_; column < row_.cells.size(); ++column) row_.cells[column].clear();
    if (open) row_.open_column = count_ - 1;
    visit_(row_);
  }

  bool repeats_header() const {
    for (size_t column = width_; column-- > 0;) {
      if (!row_.is(column, header_.names[column])) return false;
    }
    return true;
  }

  const Header& header_;
  size_t width_;
  Builder& builder_;
  const std::function<void(const Row&)>& visit_;
  Row row_;
  size_t count_ = 0;
  size_t filled_ = 0;
  size_t bytes_ = 0;
  size_t inner_lines_ = 0;
  bool overflows_ = false;
  bool after_cr_ = false;
  uint64_t short_line_ = 0;  // an error, unless it turns out to be the last
};

}  // namespace

bool Header::has(Names wanted) const {
  return std::find_first_of(names.begin(), names.end(), wanted.begin(), wanted.end()) !=
         names.end();
}

std::optional<size_t> Header::find(Names wanted) const {
  std::optional<size_t> found;
  for (size_t column = 0; column < names.size(); ++column) {
    if (std::find(wanted.begin(), wanted.end(), names[column]) == wanted.end()) continue;
    if (found) {
      refuse("line {}: the header has two columns for '{}'; remove one", line, *wanted.begin());
    }
    found = column;
  }
  return found;
}

size_t Header::require(Names wanted) const {
  const std::optional<size_t> column = find(wanted);
  if (!column) refuse("line {}: the header has no column '{}'", line, *wanted.begin());
  return *column;
}

std::optional<Header> find_header(std::string_view head,
                                  const std::function<bool(const Header&)>& accept) {
  size_t offset = 0;
  for (uint64_t line = 1; line <= kMaxHeaderLine && offset < head.size(); ++line) {
    const size_t end = std::min(head.find_first_of("\r\n", offset), head.size());
    for (const char separator : kSeparators) {
      if (end - offset > kMaxHeaderBytes) break;
      HeaderSink sink;
      Splitter splitter(separator, sink);
      splitter.feed(head.substr(offset, end - offset));
      splitter.finish();
      Header header{separator, line, offset, std::move(sink.names)};
      if (accept(header)) return header;
    }
    offset = end + (head.substr(end).starts_with("\r\n") ? 2 : 1);
  }
  return std::nullopt;
}

bool Row::is(size_t column, std::string_view lower_case) const {
  const std::string& cell = cells[column];
  return cell.size() == lower_case.size() &&
         strncasecmp(cell.data(), lower_case.data(), cell.size()) == 0;
}

uint64_t Row::value_of(size_t column, Number number) const {
  if (number.problem != nullptr) reject(column, number.problem);
  return number.value;
}

// A spreadsheet whose decimal mark is a comma never separates cells with one.
uint64_t Row::whole_number(size_t column) const {
  return value_of(column, parse_whole_number(cells[column], header->separator == ','));
}

int64_t Row::signed_number(size_t column) const {
  const std::string_view text = cells[column];
  const bool negative = text.starts_with('-') && text.size() > 1;
  const uint64_t magnitude =
      value_of(column, parse_whole_number(text.substr(negative ? 1 : 0), header->separator == ','));
  if (magnitude >= INT64_MAX) reject(column, "does not fit in 63 bits");
  return negative ? -static_cast<int64_t>(magnitude) : static_cast<int64_t>(magnitude);
}

uint64_t Row::address(size_t column) const {
  return value_of(column, parse_address(cells[column], header->separator == ','));
}

void Row::reject(size_t column, std::string_view problem) const {
  refuse("line {}: {} '{}' {}", line, header->names[column], printable(cells[column]), problem);
}

void read_rows(Input& input, const Header& header, size_t width, Builder& builder,
               const std::function<void(const Row&)>& visit) {
  RowSink sink(header, width, builder, visit);
  Splitter splitter(header.separator, sink);
  input.skip(header.offset);
  // A crash can leave the end of a file filled with zero bytes.
  bool in_padding = false;
  for (std::string_view chunk; !(chunk = input.peek()).empty(); input.skip(chunk.size())) {
    const size_t text_end = in_padding ? 0 : std::min(chunk.find('\0'), chunk.size());
    splitter.feed(chunk.substr(0, text_end));
    if (splitter.pending_bytes() > kMaxTextBytes) sink.refuse_long_row();
    in_padding = text_end != chunk.size();
    if (chunk.find_first_not_of('\0', text_end) != std::string_view::npos) {
      refuse("line {} has a zero byte, so the file is damaged there", sink.line());
    }
  }
  splitter.finish();
  sink.finish();
  if (input.cut_short()) builder.warn("the gzip data is cut off; the events before that are used");
}

void warn_of_cut_line(Builder& builder, uint64_t line) {
  builder.warn(fmt::format("line {}, the last, is cut off and was dropped", line));
}

void warn_of_open_line(Builder& builder, const Row& row) {
  builder.warn(fmt::format("line {}, the last, has no line end; its last number is taken as whole",
                           row.line));
}

}  // namespace lamina::traces

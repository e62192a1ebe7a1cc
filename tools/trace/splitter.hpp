// Cuts delimited text into cells and rows, as RFC 4180 says. Like a spreadsheet, it also takes any
// line end and blanks around a quoted cell, and keeps a quote that is out of place as text.
#pragma once

#include <string>
#include <string_view>

namespace lamina::traces {

class CellSink {
 public:
  static constexpr int kEndOfFile = -1;

  virtual ~CellSink() = default;
  virtual void cell(std::string_view text) = 0;
  // For each '\r' and each '\n' outside quotes, and at the end of a last row that has neither.
  virtual void end_row(int terminator) = 0;
};

class Splitter {
 public:
  Splitter(char separator, CellSink& sink) : separator_(separator), sink_(sink) {}

  // The text may be cut anywhere.
  void feed(std::string_view text);
  void finish();
  // How many bytes wait for the end of their cell.
  size_t pending_bytes() const { return cell_.size(); }

 private:
  enum class State {
    kBeforeRow,
    kBeforeCell,
    kUnquoted,
    kQuoted,
    kAfterQuote,  // `cell_` ends with a quote and any blanks, which may close the cell
  };

  void add(char character);
  void end_cell();
  void end_row(int terminator);

  char separator_;
  CellSink& sink_;
  State state_ = State::kBeforeRow;
  std::string cell_;
};

}  // namespace lamina::traces

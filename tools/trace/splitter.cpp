#include "splitter.hpp"

namespace lamina::traces {

void Splitter::feed(std::string_view text) {
  for (const char character : text) {
    if (state_ != State::kQuoted && character == separator_) {
      end_cell();
    } else if (state_ != State::kQuoted && (character == '\r' || character == '\n')) {
      end_row(character);
    } else {
      add(character);
    }
  }
}

void Splitter::finish() {
  if (state_ != State::kBeforeRow) end_row(CellSink::kEndOfFile);
}

void Splitter::add(char character) {
  const bool is_quote = character == '"';
  const bool is_blank = character == ' ' || character == '\t';
  switch (state_) {
    case State::kBeforeRow:
    case State::kBeforeCell:
      if (is_blank) return;
      state_ = is_quote ? State::kQuoted : State::kUnquoted;
      if (is_quote) return;
      break;
    case State::kUnquoted:
      break;
    case State::kQuoted:
      if (is_quote) state_ = State::kAfterQuote;
      break;
    case State::kAfterQuote:
      if (is_quote && cell_.back() == '"') {  // two quotes stand for one
        state_ = State::kQuoted;
        return;
      }
      if (!is_quote && !is_blank) state_ = State::kQuoted;
      break;
  }
  cell_.push_back(character);
}

void Splitter::end_cell() {
  if (state_ == State::kAfterQuote) cell_.resize(cell_.rfind('"'));
  sink_.cell(cell_);
  cell_.clear();
  state_ = State::kBeforeCell;
}

void Splitter::end_row(int terminator) {
  if (state_ != State::kBeforeRow) end_cell();
  state_ = State::kBeforeRow;
  sink_.end_row(terminator);
}

}  // namespace lamina::traces

#include "splitter.hpp"

#include <gtest/gtest.h>

namespace lamina::traces {
namespace {

// Spells a cell as [text], and the end of a row as R, N or, at the end of the file, E.
struct Speller final : CellSink {
  std::string text;

  void cell(std::string_view cell) override { text.append("[").append(cell).append("]"); }
  void end_row(int terminator) override {
    text += terminator == kEndOfFile ? 'E' : terminator == '\r' ? 'R' : 'N';
  }
};

// Wherever the text is cut in two.
void expect_split(std::string_view text, std::string_view expected, char separator = ',') {
  for (size_t cut = 0; cut <= text.size(); ++cut) {
    Speller speller;
    Splitter splitter(separator, speller);
    splitter.feed(text.substr(0, cut));
    splitter.feed(text.substr(cut));
    splitter.finish();
    EXPECT_EQ(speller.text, expected) << "cut at " << cut;
  }
}

TEST(Splitter, ReportsEveryCellAndLineEnd) {
  expect_split("a,,b\r\n\n \nc,", "[a][][b]RNNN[c][]E");
  expect_split("\ta\t\tb\n", "[][a][][b]N", '\t');
}

TEST(Splitter, QuotesHideSeparatorsLineEndsAndQuotes) {
  expect_split("\"a,b\",\"c\r\nd\"\n", "[a,b][c\r\nd]N");
  expect_split(R"("say ""hi""","","""")", R"([say "hi"][]["]E)");
  expect_split("  \"a\" \t,\"b\" \n", "[a][b]N");
  expect_split(R"("a b" "c")", "[a b][c]E", ' ');
}

TEST(Splitter, AQuoteOutOfPlaceIsText) {
  expect_split("5\" disk,b\n", "[5\" disk][b]N");
  expect_split(R"("a"b,c","d" ",e)", R"([a"b,c][d" ][e]E)");
  expect_split("\"a,b\nc", "[a,b\nc]E");
}

}  // namespace
}  // namespace lamina::traces

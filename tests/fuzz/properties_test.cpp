#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "io/data_file.h"
#include "tests/fuzz/parsers.h"

namespace partita {
namespace {

std::string mutated(std::string text, std::mt19937& random) {
  using namespace std::string_literals;
  static const std::vector<std::string> words{
      "\"", "\\",   "\n",   "\r",    ",",   "[", "{",          "}",
      "-1", "null", "\xFF", "1e400", "\0"s, "0", "4294967296", "9223372036854775807"};
  for (size_t changes = 1 + random() % 3; changes > 0; --changes) {
    const size_t at = random() % (text.size() + 1);
    const size_t kind = random() % 3;
    const std::string inserted = kind == 0   ? words[random() % words.size()]
                                 : kind == 1 ? text.substr(random() % (text.size() + 1), random() % 20)
                                             : "";
    text.replace(at, random() % 3, inserted);
  }
  return text;
}

TEST(Parsers, AcceptOrRefuseEveryMutationOfTheirSamples) {
  std::string folder = testing::TempDir() + "parsers-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  std::mt19937 random(1);
  for (const Parser& parser : all_parsers()) {
    int refusals = 0;
    for (const std::string& sample : parser.samples) {
      ASSERT_TRUE(accepts(parser, folder, sample)) << sample;
      for (int turn = 0; turn < 500; ++turn) {
        const std::string input = mutated(sample, random);
        ASSERT_NO_THROW(refusals += accepts(parser, folder, input) ? 0 : 1) << parser.file << ": " << input;
      }
    }
    EXPECT_GT(refusals, 0) << parser.file;
  }
  std::filesystem::remove_all(folder);
}

Json random_rows(std::mt19937& random) {
  static const std::vector<std::string> parts{"a", "é", " ", "\"", ",", ";", "|", "\n", "\\", "}", "NaN", "text"};
  Json rows = Json::array();
  for (size_t count = 1 + random() % 5; count > 0; --count) {
    Json& row = rows.emplace_back();
    for (const char* column : {"text", "summary"}) {
      std::string cell;
      for (size_t length = random() % 6; length > 0; --length) cell += parts[random() % parts.size()];
      row[column] = cell.insert(random() % 2 == 0 ? 0 : cell.size(), "x");
    }
  }
  return rows;
}

// As RFC 4180 has it.
std::string as_table(const Json& rows, char separator, const std::string& line_end) {
  std::string table = "text" + std::string{separator} + "summary";
  for (const Json& row : rows) {
    for (const auto& item : row.items()) {
      table += item.key() == "text" ? line_end : std::string{separator};
      const auto& cell = item.value().get_ref<const std::string&>();
      const char* quote = cell.find_first_of({'"', '\n', separator}) == std::string::npos ? "" : "\"";
      table += quote;
      for (const char letter : cell) table += letter == '"' ? "\"\"" : letter == '\n' ? line_end : std::string{letter};
      table += quote;
    }
  }
  return table;
}

Json rows_in(const char* name, const std::string& text) {
  Json rows = Json::array();
  DataFile(RowFile(name, text, "line"), {{"text"}, {"summary"}})
      .read(Settings::kLargest, false, [&](const Settings& row) { rows.push_back(row.values()); });
  return rows;
}

TEST(DataFiles, GiveBackTheRowsThatWereWritten) {
  std::mt19937 random(2);
  for (int turn = 0; turn < 500; ++turn) {
    const Json rows = random_rows(random);
    std::string lines;
    for (const Json& row : rows) lines += row.dump() + "\r\n";
    for (const std::string& text : {lines, rows.dump(), rows.dump(1)})
      ASSERT_EQ(rows_in("rows.txt", text), rows) << text;
    for (const char separator : {',', ';', '\t', '|'}) {
      for (const char* line_end : {"\n", "\r\n", "\r"}) {
        const std::string table = as_table(rows, separator, line_end);
        ASSERT_EQ(rows_in("rows.csv", table), rows) << table;
      }
    }
  }
}

}  // namespace
}  // namespace partita

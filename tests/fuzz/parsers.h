#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

// The parsers of what users bring, for libFuzzer and for the seeded mutations of every test run.
namespace partita {

struct Parser {
  std::string file;  // the name that its input is saved under
  std::vector<std::string> samples;
  std::function<void(const std::filesystem::path&)> read;
};

const std::vector<Parser>& all_parsers();

// Saves `content` in the empty `folder` and reads it. Returns false if it is refused with an InputError; any other
// exception is a fault.
bool accepts(const Parser& parser, const std::filesystem::path& folder, std::string_view content);

}  // namespace partita

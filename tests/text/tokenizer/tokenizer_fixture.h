#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "core/error.h"
#include "io/json.h"
#include "text/tokenizer/tokenizer.h"

namespace partita {

// An empty folder to write tokenizer files into.
class TokenizerFixture : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = testing::TempDir() + "tokenizer-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder_ = name;
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  void write(const char* name, std::string_view content) const { std::ofstream(folder_ / name) << content; }

  void write_patched(std::string_view file, std::string_view patch) const {
    Json document = Json::parse(file);
    document.merge_patch(Json::parse(patch));
    write("tokenizer.json", document.dump());
  }

  void expect_wrong_values_refused_or_harmless(std::string_view file) const {
    const Json original = Json::parse(file);
    const Json leaves = original.flatten();
    int refusals = 0;
    for (const auto& leaf : leaves.items()) {
      for (Json::json_pointer key(leaf.key()); !key.empty(); key.pop_back()) {
        for (const Json& wrong : Json::parse(R"([null, true, -1, 1e300, 1e-320, "", [], {}])")) {
          Json document = original;
          document[key] = wrong;
          write("tokenizer.json", document.dump());
          try {
            const Tokenizer tokenizer = Tokenizer::load(folder_);
            const std::vector<int32_t> ids = tokenizer.encode("a  é</s>").ids;
            EXPECT_FALSE(ids.empty()) << key.to_string();
            tokenizer.decode(ids);
          } catch (const InputError&) {
            ++refusals;
          }
        }
      }
    }
    EXPECT_GT(refusals, 0);
  }

  testing::AssertionResult is_refused(std::string_view part) const {
    try {
      Tokenizer::load(folder_);
      return testing::AssertionFailure() << "loads, but should fail with: " << part;
    } catch (const InputError& error) {
      const std::string message = error.what();
      if (message.starts_with(folder_.string()) && message.find(part) != std::string::npos) {
        return testing::AssertionSuccess();
      }
      return testing::AssertionFailure() << "\"" << message << "\" lacks the path or: " << part;
    }
  }

  std::filesystem::path folder_;
};

}  // namespace partita

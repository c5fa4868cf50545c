#include "io/settings.h"

#include <gmock/gmock.h>

#include "core/error.h"

namespace partita {
namespace {

Json parsed(std::string_view text) { return parse_json(text, "file"); }

auto says(const std::string& message) { return testing::ThrowsMessage<InputError>(testing::StrEq(message)); }

TEST(JsonAccess, ReadsLooseQuotingUnlessStrict) {
  const Json document = parsed(R"({"in": {"text": "8", "real": 8.0, "word": "False", "digit": 1}})");
  const Settings loose = Settings(document, "file")["in"];
  EXPECT_EQ(loose.integer("text", 0), 8);
  EXPECT_EQ(loose.integer("real", 0), 8);
  EXPECT_EQ(loose.get<bool>("word"), false);
  EXPECT_EQ(loose.get<bool>("digit"), true);

  const Settings strict = Settings::strict_view(document, "file")["in"];
  EXPECT_THROW(strict.integer("text", 0), InputError);
  EXPECT_THROW(strict.integer("real", 0), InputError);
  EXPECT_THROW(strict.get<double>("text"), InputError);
  EXPECT_THROW(strict.get<bool>("word"), InputError);
  EXPECT_THROW(strict.get<bool>("digit"), InputError);
}

TEST(JsonAccess, NamesTheFileTheKeysAndTheValue) {
  const Settings file(parsed(R"({"a": {"list": [1, {"b": -1}], "hf_token": 5}})"), "file");
  const Settings a = file.section("a");
  EXPECT_THAT([&] { a["list"].items()[1].integer("b", 0); },
              says("file: a: list[1]: b is -1, but it must be a whole number of at least 0"));
  EXPECT_THAT([&] { a["none"]["c"].text(); }, says("file: a: none: c is missing, but it must be text"));
  EXPECT_THAT([&] { a["hf_token"].text(); }, says("file: a: hf_token is ***, but it must be text"));
  EXPECT_THAT([&] { a["list"].has("b"); }, says(R"(file: a: list must hold keys and values, not [1,{"b":-1}])"));
}

TEST(JsonAccess, AValueKeepsItsDocumentAlive) {
  const Settings inner = Settings(parsed(R"({"a": {"b": "kept"}})"), "file").section("a");
  EXPECT_EQ(inner["b"].text(), "kept");
}

TEST(JsonAccess, MembersKeepTheirFirstPlaceAndLastValue) {
  const Settings file(parsed(R"({"z": {"x": [1]}, "a": 2, "z": 3})"), "file");
  const auto members = file.members();
  ASSERT_EQ(members.size(), 2);
  EXPECT_EQ(members[0].first, "z");
  EXPECT_EQ(members[0].second.whole_number(0), 3);
  EXPECT_EQ(members[1].first, "a");
}

}  // namespace
}  // namespace partita

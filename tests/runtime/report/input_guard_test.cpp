#include "runtime/report/input_guard.h"

#include "tests/runtime/report/saving.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

class InputGuard : public Saving {
 protected:
  InputGuard() {
    fs::create_directories(output / "doomed-folder");
    for (const fs::path& path : {output / "doomed", output / "doomed.partial", output / "doomed-folder/rows",
                                 output / "kept", root / "doomed"}) {
      write_file_atomically(path, "data");
    }
  }

  // The message, or nothing if the input is safe.
  std::string refusal_of(const fs::path& input) const {
    try {
      require_inputs_spared({model, input}, output, [](const std::string& name) {
        return name == "doomed" || name == "doomed-folder" || name == "doomed-link" || name == "checkpoint-1";
      });
      return "";
    } catch (const InputError& error) {
      return error.what();
    }
  }
};

TEST_F(InputGuard, RefusesAnInputThatWouldBeReplaced) {
  fs::create_symlink(output / "doomed", root / "link-in");
  fs::create_symlink(root / "doomed", output / "doomed-link");
  fs::create_directory_symlink(output, root / "alias");
  for (const char* input : {"output/doomed", "output/doomed.partial", "output/doomed-folder/rows", "link-in",
                            "output/doomed-link", "alias/doomed", "model/../output/doomed"}) {
    EXPECT_THAT(refusal_of(root / input), testing::StartsWith((root / input).string() + " is an input"));
  }
}

TEST_F(InputGuard, AcceptsOtherNamesAndOtherFolders) {
  for (const char* input : {"output/kept", "output", "doomed", "output/checkpoint-1"}) {
    EXPECT_EQ(refusal_of(root / input), "");
  }
}

TEST_F(InputGuard, SuggestsResumingACheckpoint) {
  save({1});
  EXPECT_THAT(refusal_of(output / "checkpoint-1"), testing::HasSubstr("pass it as resume_from_checkpoint"));
}

}  // namespace
}  // namespace partita

#include "runtime/report/input_guard.h"

#include "core/error.h"
#include "io/checkpoint/manifest.h"

namespace partita {

namespace fs = std::filesystem;

void require_inputs_spared(const std::vector<fs::path>& inputs, const fs::path& folder, const IsReplaced& is_replaced) {
  constexpr std::string_view kBeingWritten = ".partial";
  std::error_code ignored;
  for (const fs::path& input : inputs) {
    if (!fs::exists(input, ignored)) continue;
    const fs::path link = fs::canonical(fs::absolute(input).parent_path(), ignored) / input.filename();
    for (fs::path entry : {link.lexically_normal(), fs::canonical(input, ignored)}) {
      for (; entry.has_relative_path(); entry = entry.parent_path()) {
        std::string name = entry.filename();
        if (name.ends_with(kBeingWritten)) name.resize(name.size() - kBeingWritten.size());
        if (!is_replaced(name) || !fs::equivalent(entry.parent_path(), folder, ignored)) continue;
        if (Manifest::exists_in(input)) {
          throw InputError(
              "{} is a checkpoint in output_dir; pass it as resume_from_checkpoint, or choose another "
              "output_dir",
              input.string());
        }
        throw InputError("{} is an input, and the job would replace {}; move it, or choose another output_dir",
                         input.string(), (folder / entry.filename()).string());
      }
    }
  }
}

}  // namespace partita

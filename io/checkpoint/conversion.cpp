#include "io/checkpoint/conversion.h"

#include <cstdlib>
#include <set>

#include "core/error.h"
#include "io/checkpoint/checkpoint.h"
#include "io/python.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConvertScript =
#include "convert_pickles.py.inc"
    ;

}  // namespace

fs::path folder_of_safetensors(const fs::path& folder) {
  if (Checkpoint::exists_in(folder) || Checkpoint::named_by_config(folder)) return folder;
  std::set<fs::path> pickles;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with("pytorch_model") && !entry.is_directory()) pickles.insert(entry);
  }
  if (pickles.empty()) return folder;

  // A file that changes is converted again.
  std::string identity;
  for (const fs::path& path : pickles) {
    require_real_file(path);
    identity += fmt::format("{} {} {}\n", fs::canonical(path).string(), fs::file_size(path),
                            fs::last_write_time(path).time_since_epoch().count());
  }
  const std::optional<fs::path> cache = cache_folder();
  if (!cache) throw InputError("there is no folder for converted weights; set PARTITA_CACHE");
  fs::path converted = *cache / "converted" / fmt::format("{:016x}", std::hash<std::string>()(identity));
  if (!Checkpoint::exists_in(converted)) {
    run_python(kConvertScript, {{folder.string(), converted.string()}},
               fmt::format("cannot convert the pytorch_model.bin of {}", folder.string()));
  }
  return converted;
}

}  // namespace partita

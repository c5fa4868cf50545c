#include "io/export.h"
#include "launcher/console.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

fs::path find_checkpoint(const fs::path& place) {
  if (!fs::is_directory(place)) throw InputError("there is no folder {}", place.string());
  if (const auto found = ShardedCheckpoint::find(place)) return *found;
  throw InputError("{} has neither {} nor a checkpoint-N folder with one; name a folder that `partita train` wrote",
                   place.string(), Manifest::kFileName);
}

DType chosen_dtype(const LayeredSettings& job, DType trained) {
  const std::optional<bool> bf16 = job["bf16"].flag();
  const std::optional<bool> fp16 = job["fp16"].flag();
  if (bf16 == true && fp16 == true) throw InputError("bf16 and fp16 are both set; keep one of the two");
  if (bf16 == true) return DType::bf16;
  if (fp16 == true) return DType::f16;
  return bf16.has_value() || fp16.has_value() ? DType::f32 : trained;
}

}  // namespace

int run_export(const Invocation& call) {
  check_together(call.world, [&] {
    if (!call.world.is_root()) return;
    const ShardedCheckpoint source(find_checkpoint(call.subject));
    const DType dtype = chosen_dtype(call.job, source.dtype());
    print_unread_keys(call.job);
    export_model(source, call.target, dtype);
    print_result(fmt::format("exported {} to {}, in {}\n", source.folder().string(), call.target, name_of(dtype)));
  });
  return 0;
}

}  // namespace partita

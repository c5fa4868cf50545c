#include "comm/agreement.h"
#include "launcher/commands/console.h"
#include "runtime/report/folder_contents.h"
#include "runtime/session/job_description.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

fs::path checkpoint_at(const fs::path& place) {
  if (!fs::is_directory(place)) throw InputError("there is no folder {}", place.string());
  if (const auto found = find_checkpoint(place)) return *found;
  throw InputError("{} has neither {} nor a checkpoint-N folder with one; name a folder that `partita train` wrote",
                   place.string(), Manifest::kFileName);
}

DType chosen_dtype(const ModelKeys& keys, DType usual) {
  const std::optional<bool> bf16 = keys.bf16.stated();
  const std::optional<bool> fp16 = keys.fp16.stated();
  if (bf16 == true && fp16 == true) throw InputError("bf16 and fp16 are both set; keep one of the two");
  if (bf16 == true) return DType::bf16;
  if (fp16 == true) return DType::f16;
  const DType named = named_dtype(keys, {Json{{"dtype", name_of(usual)}}, "the checkpoint"}).value_or(usual);
  return bf16.has_value() || fp16.has_value() ? DType::f32 : named;
}

}  // namespace

int run_export(const Invocation& call) {
  World& world = call.world;
  std::optional<ShardedCheckpoint> source;
  DType dtype = DType::f32;
  OutputJob job = describe_job("export", call.job);
  check_together(world, [&] {
    source.emplace(checkpoint_at(call.subject));
    dtype = chosen_dtype(call.job.model, source->export_dtype());
    job.overwrites = call.job.output.overwrite_output_dir.value();
  });
  OutputFolder target(world, call.target, std::move(job));
  target.begin_export(RunHistory::of(source.value().progress()), source.value().folder());
  check_together(world, [&] {
    if (!world.is_root()) return;
    print_keys_without_effect(call.job, {JobFacts::Command::export_model});
    target.write_model(source.value(), dtype);
    print_result(
        fmt::format("exported {} to {}, in {}\n", source.value().folder().string(), call.target, name_of(dtype)));
  });
  return 0;
}

}  // namespace partita

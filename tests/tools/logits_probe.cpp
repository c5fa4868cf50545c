// Takes evaluate's flags, and writes the logits after each of a row's decoder inputs as fp32 files in output_dir:
// whole.<index> from one pass, and stepwise.<index> from decode steps. Without an encoder, the first half of the inputs
// is the prompt, and the steps start at its last token.
#include <algorithm>
#include <filesystem>
#include <limits>
#include <numeric>

#include "comm/mpi/mpi_backend.h"
#include "core/error.h"
#include "io/files.h"
#include "launcher/command_line.h"
#include "runtime/data/batching.h"
#include "runtime/job/slots.h"
#include "runtime/session/job_start.h"

namespace partita {
namespace {

using Files = std::map<std::string, std::string>;

// Every rank runs every row, which keeps them in step. A logits processor sees each step's logits, and forces the next
// input.
void probe_steps(World& world, Engine& engine, const EvalSet& set, Files& files) {
  const std::vector<Example>& examples = set.data.examples;
  GenerationCallbacks callbacks;
  callbacks.steering.logits_processor = [&](int64_t index, std::span<const int32_t> sequence, std::span<float> scores) {
    files[fmt::format("stepwise.{}", index)].append(reinterpret_cast<const char*>(scores.data()), scores.size_bytes());
    const TokenIds& inputs = examples[index].inputs;
    if (sequence.size() == inputs.size()) return;
    std::ranges::fill(scores, -std::numeric_limits<float>::infinity());
    scores[inputs[sequence.size()]] = 0;
  };
  Generator generator(world, engine);
  generator.start(set.settings.generation.value(), examples, set.limits, /*scores=*/false);
  for (int64_t index = 0; index < std::ssize(examples); ++index) generator.add(index);
  while (!generator.step(callbacks, /*wants_pause=*/false).pauses) {
  }
}

void probe_passes(Engine& engine, const EvalSet& set, Files& files) {
  const std::vector<Example>& examples = set.data.examples;
  RowIndices rows(examples.size());
  std::iota(rows.begin(), rows.end(), 0);
  const bool has_encoder = engine.model().encoder().has_value();
  for (const RowIndices& batch :
       make_batches(examples, rows, has_encoder, set.limits.sequences, set.limits.target_tokens)) {
    if (has_encoder) engine.encode(tokens_of(examples, batch, &Example::source));
    const Logits logits = engine.compute_logits(tokens_of(examples, batch, &Example::inputs));
    int64_t first = 0;
    for (const int64_t index : batch) {
      const int64_t length = std::ssize(examples[index].inputs);
      const auto bytes = engine.device().read<char>(logits.values.slice_rows(first, length));
      files[fmt::format("whole.{}", index)].assign(bytes.begin(), bytes.end());
      first += length;
    }
  }
}

void run(const std::vector<std::string>& arguments) {
  const std::unique_ptr<World> world = started_by_mpirun() ? make_mpi_world() : make_solo_world();
  const Job job({parse_command_line(arguments).flags});
  CheckedJob checked = check_job(job, {}, /*ranks=*/1);
  EvalSet& set = checked.evaluation;
  set.settings.generation.emplace().start_token = checked.folder.spec.decoder_start_token;
  for (Example& example : set.data.examples) {
    const int64_t prompt = checked.folder.spec.encoder ? 1 : std::ssize(example.inputs) / 2 + 1;
    if (!checked.folder.spec.encoder) example.source.assign(example.inputs.begin(), example.inputs.begin() + prompt);
    example.max_new_tokens = std::ssize(example.inputs) - prompt + 1;
  }
  const auto model =
      load_model(*world, job, read_slots(job.ranks, count_gpus).gpu_of(world->placement().local_rank), checked);
  const BackendUse use(model->backend());
  Files files;
  probe_steps(*world, model->engine(), set, files);
  probe_passes(model->engine(), set, files);
  if (world->placement().rank != world->placement().size - 1) return;
  const std::filesystem::path folder = job.output.output_dir.value();
  for (const auto& [name, bytes] : files) write_file_atomically(folder / name, bytes);
}

}  // namespace
}  // namespace partita

int main(int count, char** values) {  // NOLINT(bugprone-exception-escape)
  partita::run({values + 1, values + count});
}

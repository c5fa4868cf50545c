// Takes evaluate's flags, and writes the logits after each of a row's decoder inputs as fp32 files in output_dir:
// whole.<index> from one pass, and stepwise.<index> from decode steps. Without an encoder, the first half of the inputs
// is the prompt, and the steps start at its last token.
#include <algorithm>
#include <filesystem>

#include "comm/mpi/mpi_backend.h"
#include "core/error.h"
#include "io/files.h"
#include "launcher/command_line.h"
#include "runtime/job/slots.h"
#include "runtime/session/job_start.h"

namespace partita {
namespace {

void append(std::string& file, Device& device, const Tensor& logits) {
  const auto bytes = device.read<char>(logits);
  file.append(bytes.begin(), bytes.end());
}

// Every rank runs every batch, which keeps them in step.
void probe(Engine& engine, const EvalSet& set, const RowIndices& batch, std::map<std::string, std::string>& files) {
  Device& device = engine.device();
  const Model& model = engine.model();
  PassBuffers& buffers = engine.buffers();
  const int64_t rows = std::ssize(batch);
  std::vector<TokenIds> sources;
  std::vector<TokenIds> inputs;
  TokenIds positions;
  for (const int64_t index : batch) {
    const Example& example = set.data.examples[index];
    sources.push_back(example.source);
    inputs.push_back(example.inputs);
    positions.push_back(model.spec().encoder ? 0 : static_cast<int32_t>(example.source.size()) - 1);
  }
  engine.prefill(sources);
  buffers.cache.start_decoding(device, buffers.batch.prompt_offsets(), /*width=*/1, /*rows_swap=*/false);

  for (std::vector<bool> running(rows, true); std::count(running.begin(), running.end(), true) > 0;) {
    TokenIds tokens(rows);
    for (int64_t row = 0; row < rows; ++row) tokens[row] = inputs[row][positions[row]];
    device.write(buffers.batch.decode_ids, tokens);
    device.write(buffers.batch.decode_positions, positions);
    engine.decode(rows, /*search=*/{});
    const Tensor logits = buffers.scratch.logits.reshaped(rows, model.spec().vocabulary);
    for (int64_t row = 0; row < rows; ++row) {
      if (running[row]) append(files[fmt::format("stepwise.{}", batch[row])], device, logits.slice_rows(row, 1));
      running[row] = positions[row] + 1 < std::ssize(inputs[row]);
      if (running[row]) ++positions[row];
    }
  }

  const Logits all = engine.compute_logits(inputs);
  const Tensor& logits = all.values;
  for (int64_t row = 0, first = 0; row < rows; first += std::ssize(inputs[row++])) {
    append(files[fmt::format("whole.{}", batch[row])], device, logits.slice_rows(first, std::ssize(inputs[row])));
  }
}

void run(const std::vector<std::string>& arguments) {
  const std::unique_ptr<World> world = started_by_mpirun() ? make_mpi_world() : make_solo_world();
  const Job job({parse_command_line(arguments).flags});
  CheckedJob checked = check_job(job, {}, /*ranks=*/1);
  EvalSet& set = checked.evaluation;
  set.settings.generation.emplace();
  for (Example& example : set.data.examples) {
    const int64_t prompt = checked.folder.spec.encoder ? 1 : std::ssize(example.inputs) / 2 + 1;
    if (!checked.folder.spec.encoder) example.source.assign(example.inputs.begin(), example.inputs.begin() + prompt);
    example.max_new_tokens = std::ssize(example.inputs) - prompt + 1;
  }
  const auto model =
      load_model(*world, job, read_slots(job.ranks, count_gpus).gpu_of(world->placement().local_rank), checked);
  const BackendUse use(model->backend());
  std::map<std::string, std::string> files;
  for (const RowIndices& batch : set.batches) probe(model->engine(), set, batch, files);
  if (world->placement().rank != world->placement().size - 1) return;
  const std::filesystem::path folder = job.output.output_dir.value();
  for (const auto& [name, bytes] : files) write_file_atomically(folder / name, bytes);
}

}  // namespace
}  // namespace partita

int main(int count, char** values) {  // NOLINT(bugprone-exception-escape)
  partita::run({values + 1, values + count});
}

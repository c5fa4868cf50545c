// Takes evaluate's flags, and writes the logits after each of a row's decoder inputs as fp32 files in output_dir:
// whole.<index> from one pass, and stepwise.<index> from decode steps. Without an encoder, the first half of the inputs
// is the prompt, and the steps start at its last token.
#include <algorithm>
#include <filesystem>

#include "comm/mpi/mpi_backend.h"
#include "core/error.h"
#include "io/files.h"
#include "launcher/command_line.h"
#include "runtime/all_logits.h"
#include "runtime/job/slots.h"

namespace partita {
namespace {

void append(std::string& file, Device& device, const Tensor& logits) {
  const auto bytes = device.read<char>(logits);
  file.append(bytes.begin(), bytes.end());
}

// Every rank runs every batch, which keeps them in step.
void probe(Engine& engine, const Task& task, const Batch& batch, std::map<std::string, std::string>& files) {
  Device& device = engine.device();
  const Model& model = engine.model();
  Workspace& workspace = engine.workspace();
  const int64_t rows = std::ssize(batch);
  std::vector<TokenIds> sources;
  std::vector<TokenIds> inputs;
  TokenIds positions;
  for (const int64_t index : batch) {
    const Example& example = task.dataset.examples[index];
    sources.push_back(example.source);
    inputs.push_back(example.inputs);
    positions.push_back(model.spec().encoder ? 0 : static_cast<int32_t>(example.source.size()) - 1);
  }
  workspace.set_sources(sources);
  engine.run(Phase::encode, [&](const Pass& pass) { model.encode(pass); });

  for (std::vector<bool> running(rows, true); std::count(running.begin(), running.end(), true) > 0;) {
    TokenIds tokens(rows);
    for (int64_t row = 0; row < rows; ++row) tokens[row] = inputs[row][positions[row]];
    device.write(workspace->step.tokens.ids, tokens);
    device.write(workspace->step.tokens.positions, positions);
    engine.run(Phase::step, [&](const Pass& pass) { model.step(pass, rows); });
    const Tensor logits = workspace->logits.reshaped(rows, model.spec().vocabulary);
    for (int64_t row = 0; row < rows; ++row) {
      if (running[row]) append(files[fmt::format("stepwise.{}", batch[row])], device, logits.slice_rows(row, 1));
      running[row] = positions[row] + 1 < std::ssize(inputs[row]);
      if (running[row]) ++positions[row];
    }
  }

  const AllLogits all(engine, inputs);
  const Tensor& logits = all.values;
  for (int64_t row = 0, first = 0; row < rows; first += std::ssize(inputs[row++])) {
    append(files[fmt::format("whole.{}", batch[row])], device, logits.slice_rows(first, std::ssize(inputs[row])));
  }
}

void run(const std::vector<std::string>& arguments) {
  const std::unique_ptr<World> world = started_by_mpirun() ? make_mpi_world() : make_solo_world();
  const LayeredSettings job({parse_command_line(arguments).flags});
  Task task = load_task(job, Purpose::evaluate);
  task.generation.emplace();
  for (Example& example : task.dataset.examples) {
    const int64_t prompt = task.model->spec().encoder ? 1 : std::ssize(example.inputs) / 2 + 1;
    if (!task.model->spec().encoder) example.source.assign(example.inputs.begin(), example.inputs.begin() + prompt);
    example.max_new_tokens = std::ssize(example.inputs) - prompt + 1;
  }
  Backend backend = open_backend(*world, read_slots(job, count_gpus).gpu_of(world->placement().local_rank));
  const BackendUse use(backend);
  const RunPlan plan = agree_on_plan(*world, backend, task);
  Engine engine(backend, task, plan);
  std::map<std::string, std::string> files;
  for (const Batch& batch : plan.batches) probe(engine, task, batch, files);
  if (world->placement().rank != world->placement().size - 1) return;
  const std::filesystem::path folder = job.require("output_dir");
  for (const auto& [name, bytes] : files) write_file_atomically(folder / name, bytes);
}

}  // namespace
}  // namespace partita

int main(int count, char** values) {  // NOLINT(bugprone-exception-escape)
  partita::run({values + 1, values + count});
}

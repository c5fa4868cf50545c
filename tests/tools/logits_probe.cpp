// Takes evaluate's flags, and writes the logits at each row's labels as fp32 files in output_dir: whole.<index>
// from one pass over the labels, and stepwise.<index> from decode steps that are fed them.
#include <algorithm>
#include <filesystem>

#include "comm/mpi/mpi_backend.h"
#include "core/error.h"
#include "io/files.h"
#include "launcher/command_line.h"
#include "runtime/engine.h"
#include "runtime/job/slots.h"

namespace partita {
namespace {

void append(std::string& file, Device& device, const Tensor& logits) {
  const auto bytes = device.read<char>(logits);
  file.append(bytes.begin(), bytes.end());
}

// Every rank runs every batch, which keeps them in step.
void probe(Engine& engine, const Task& task, const Batch& batch, std::map<std::string, std::string>& files) {
  std::vector<TokenIds> sources;
  std::vector<TokenIds> labels;
  for (const int64_t index : batch) {
    sources.push_back(task.dataset.examples[index].source);
    labels.push_back(task.dataset.examples[index].labels);
  }
  Device& device = engine.device();
  const Model& model = engine.model();
  Workspace& workspace = engine.workspace();
  workspace.set_sources(sources);
  workspace.set_labels(labels);
  const auto inputs = device.read<int32_t>(workspace->targets.ids);
  const auto offsets = device.read<int32_t>(workspace->targets.sequences.offsets);
  const int64_t rows = std::ssize(batch);
  engine.run(Phase::encode, [&](const Pass& pass) { model.encode(pass); });

  for (int32_t position = 0; position < workspace->targets.sequences.longest; ++position) {
    TokenIds tokens(rows);
    for (int64_t row = 0; row < rows; ++row) tokens[row] = inputs[std::min(offsets[row] + position, offsets[rows] - 1)];
    device.write(workspace->step.tokens, tokens);
    device.write(workspace->step.lengths, TokenIds(rows, position + 1));
    Tensor logits;
    engine.run(Phase::step, [&](const Pass& pass) { logits = model.step(pass, rows); });
    for (int64_t row = 0; row < rows; ++row) {
      if (position >= std::ssize(labels[row])) continue;
      append(files[fmt::format("stepwise.{}", batch[row])], device, logits.slice_rows(row, 1));
    }
  }

  Tensor logits;
  const Arena arena = Arena::fitted(
      device, [&](Arena& room) { logits = room.take(DType::f32, std::ssize(inputs), model.spec().vocabulary); });
  engine.run(Phase::score, [&](const Pass& pass) { model.label_logits(pass, logits); });
  for (int64_t row = 0; row < rows; ++row) {
    append(files[fmt::format("whole.{}", batch[row])], device,
           logits.slice_rows(offsets[row], std::ssize(labels[row])));
  }
}

void run(const std::vector<std::string>& arguments) {
  const std::unique_ptr<World> world = started_by_mpirun() ? make_mpi_world() : make_solo_world();
  const LayeredSettings job({parse_command_line(arguments).flags});
  const Task task = load_task(job);
  if (!task.generation) throw Error("the decode steps need --predict_with_generate");
  Backend backend = open_backend(*world, read_slots(job, count_gpus).gpu_of(world->placement().local_rank));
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

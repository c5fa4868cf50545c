// Takes generate's flags, and runs the search of one batch on logits from a file, not from the model. In output_dir it
// reads `logits`, fp32 [steps, rows, vocabulary], and writes `scores`, the same as the rules leave them, and
// `histories`, int32 [steps, rows, steps + 1], the tokens that each step saw.
#include "io/files.h"
#include "launcher/command_line.h"
#include "runtime/engine.h"
#include "runtime/job/slots.h"
#include "runtime/search.h"

namespace partita {
namespace {

void run(const std::vector<std::string>& arguments) {
  const std::unique_ptr<World> world = make_solo_world();
  const LayeredSettings job({parse_command_line(arguments).flags});
  const std::filesystem::path folder = job.require("output_dir");
  const Task task = load_task(job, Purpose::generate);
  Backend backend = open_backend(*world, read_slots(job, count_gpus).gpu_of(0));
  const BackendUse use(backend);
  const RunPlan plan = agree_on_plan(*world, backend, task);
  Device& device = *backend.device;
  Workspace workspace(device, task.model->spec(), task.engine.dtype, plan.limits);
  Search search(device, task, workspace);

  std::vector<const Example*> batch;
  std::vector<TokenIds> sources;
  for (const Example& example : task.dataset.examples) sources.push_back(batch.emplace_back(&example)->source);
  workspace.set_sources(sources);
  search.start(batch);

  const SearchOp op = search.step();
  const Tensor logits = workspace->logits.reshaped(op.row_count, op.logits.cols);
  const std::string given = read_file(folder / "logits");
  std::string scores;
  std::string histories;
  const auto append = [&](std::string& file, const Tensor& tensor) {
    const auto bytes = device.read<char>(tensor);
    file.append(bytes.begin(), bytes.end());
  };
  for (size_t offset = 0; offset < given.size(); offset += logits.bytes()) {
    device.upload(logits.data, &given[offset], logits.bytes());
    append(histories, Tensor::dense(op.history.data, DType::i32, op.row_count, op.history.cols));
    backend.kernels->search(op);
    append(scores, logits);
  }
  write_file_atomically(folder / "scores", scores);
  write_file_atomically(folder / "histories", histories);
}

}  // namespace
}  // namespace partita

int main(int count, char** values) {  // NOLINT(bugprone-exception-escape)
  partita::run({values + 1, values + count});
}

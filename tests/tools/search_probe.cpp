// Takes generate's flags, and runs the search of one batch on logits from a file, not from the model. In output_dir it
// reads `logits`, fp32 [steps, rows, vocabulary], and writes `scores`, the same as the rules leave them, and
// `histories`, int32 [steps, rows, steps + 1], the tokens that each step saw.
#include "io/files.h"
#include "launcher/command_line.h"
#include "runtime/job/slots.h"
#include "runtime/session/job_start.h"

namespace partita {
namespace {

void run(const std::vector<std::string>& arguments) {
  const std::unique_ptr<World> world = make_solo_world();
  const Job job({parse_command_line(arguments).flags});
  const std::filesystem::path folder = job.output.output_dir.value();
  CheckedJob checked = check_job(job, {.evaluation = {.is_prediction = true}}, /*ranks=*/1);
  const auto model = load_model(*world, job, read_slots(job.ranks, count_gpus).gpu_of(0), checked);
  const BackendUse use(model->backend());
  const EvalSet& set = checked.evaluation;
  Device& device = *model->backend().device;
  Allocated<PassBuffers> buffers(device, *checked.weights.model, checked.engine.dtype, set.limits);
  Search search(device, *set.generation(), checked.folder.spec, *buffers, set.limits);

  std::vector<const Example*> batch;
  std::vector<TokenIds> sources;
  for (const Example& example : set.data.examples) sources.push_back(batch.emplace_back(&example)->source);
  buffers->batch.set_prompts(device, sources);
  search.start(batch);

  const SearchOp op = search.step();
  const Tensor logits = buffers->scratch.logits.reshaped(op.row_count, op.logits.cols);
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
    model->backend().kernels->search(op);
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

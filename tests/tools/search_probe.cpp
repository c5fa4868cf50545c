// Takes generate's flags, and runs the search of one batch on logits from a file, not from the model. In output_dir it
// reads `logits`, fp32 [steps, rows, vocabulary], and writes `scores`, the same as the rules leave them, and
// `histories`, int32 [steps, rows, steps + 1], the tokens that each step saw.
#include <limits>

#include "io/files.h"
#include "launcher/command_line.h"
#include "runtime/job/slots.h"
#include "runtime/session/job_start.h"
#include "tests/support/search_without_model.h"

namespace partita {
namespace {

// Top-k works on a copy of a few scores, and beams may never write their normalized ones. Their results are read from a
// list of `count` candidates.
std::vector<float> scores_of_candidates(Device& device, Kernels& kernels, SearchOp op, int64_t count) {
  std::vector<SearchRow> rows(op.step_rows());
  std::vector<Candidate> candidates(rows.size() * count);
  const int64_t row_bytes = std::ssize(std::as_bytes(std::span(rows)));
  const int64_t candidate_bytes = std::ssize(std::as_bytes(std::span(candidates)));
  const Buffer memory = device.allocate(row_bytes + candidate_bytes);
  device.download(rows.data(), op.rows, row_bytes);
  for (SearchRow& row : rows) row.score = 0;
  op.rows = reinterpret_cast<SearchRow*>(memory.get());
  op.candidates = {reinterpret_cast<Candidate*>(op.rows + rows.size()), count};
  op.parts.advances = false;
  device.upload(op.rows, rows.data(), row_bytes);
  kernels.search(op);
  device.download(candidates.data(), op.candidates.data, candidate_bytes);
  std::vector<float> scores(rows.size() * op.vocabulary, -std::numeric_limits<float>::infinity());
  for (const Candidate& candidate : candidates)
    scores[candidate.row * op.vocabulary + candidate.token] = candidate.score;
  return scores;
}

void run(const std::vector<std::string>& arguments) {
  const std::unique_ptr<World> world = make_solo_world();
  const Job job({parse_command_line(arguments).flags});
  const std::filesystem::path folder = job.output.output_dir.value();
  CheckedJob checked = check_job(job, {.evaluation = {.is_prediction = true}}, /*ranks=*/1);
  const auto model = load_model(*world, job, read_slots(job.ranks, count_gpus).gpu_of(0), checked);
  const BackendUse use(model->backend());
  const EvalSet& set = checked.evaluation;
  Device& device = *model->backend().device;
  SearchWithoutModel searches(device, *model->backend().kernels, *checked.weights.model, *set.generation(), set.limits,
                              set.data.examples);

  const SearchOp& op = searches.op();
  const auto logits_of = [&](int64_t row) { return Tensor::dense(op.logits[row], DType::f32, 1, op.vocabulary); };
  const int64_t row_bytes = logits_of(0).bytes();
  const std::string given = read_file(folder / "logits");
  std::string scores;
  std::string histories;
  const auto append = [&](std::string& file, const Tensor& tensor) {
    const auto bytes = device.read<char>(tensor);
    file.append(bytes.begin(), bytes.end());
  };
  const bool takes_top_k = op.rules.do_sample && op.rules.top_k > 0;
  const bool reads_candidates = takes_top_k || (op.rules.strategy == Strategy::beam && !op.rules.do_sample);
  for (size_t offset = 0; offset < given.size(); offset += op.step_rows() * row_bytes) {
    const auto upload = [&] {
      for (int64_t row = 0; row < op.step_rows(); ++row)
        device.upload(op.logits[row], &given[offset + row * row_bytes], row_bytes);
    };
    append(histories, Tensor::dense(op.history.tokens.data, DType::i32, op.step_rows(), op.history.tokens.cols));
    if (reads_candidates) {
      upload();
      const std::vector<float> kept =
          scores_of_candidates(device, *model->backend().kernels, op, takes_top_k ? 400 : op.vocabulary);
      scores.append(reinterpret_cast<const char*>(kept.data()), std::span(kept).size_bytes());
    }
    upload();
    searches.step();
    for (int64_t row = 0; !reads_candidates && row < op.step_rows(); ++row) append(scores, logits_of(row));
  }
  write_file_atomically(folder / "scores", scores);
  write_file_atomically(folder / "histories", histories);
}

}  // namespace
}  // namespace partita

int main(int count, char** values) {  // NOLINT(bugprone-exception-escape)
  partita::run({values + 1, values + count});
}

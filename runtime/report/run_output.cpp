#include "runtime/report/run_output.h"

#include <fmt/ranges.h>

#include <utility>

#include "comm/agreement.h"
#include "runtime/report/chrome_trace.h"
#include "runtime/report/notices.h"
#include "runtime/report/page.h"
#include "runtime/report/run_report.h"

namespace partita {
namespace {

constexpr int kTracedRanks = 8;

std::string as_lines(const Json& rows) {
  std::string lines;
  for (const Json& row : rows) lines += row.dump() + "\n";
  return lines;
}

}  // namespace

RunOutput::RunOutput(World& world, const Job& job)
    : world_(world),
      model_name_(job.model.model_name_or_path.stated().value_or("")),
      writes_tensorboard_(job.output.reports_to_tensorboard()) {
  if (!writes_tensorboard_) return;
  logging_dir_ = job.output.logging_dir.stated();
  if (const std::vector<std::string> others = job.output.other_trackers(); !others.empty() && world.is_root()) {
    print_note(fmt::format("of report_to, only tensorboard has an effect here, and not {}", fmt::join(others, ", ")));
  }
}

void RunOutput::start_events(const std::filesystem::path& folder) {
  check_together(world_, [&] {
    if (writes_tensorboard_ && world_.is_root() && !tensorboard_)
      tensorboard_.emplace(logging_dir_.value_or(default_logging_dir(folder)));
  });
}

void RunOutput::start_log(const std::filesystem::path& path, const std::vector<Json>& kept) {
  if (!world_.is_root()) return;
  log_.emplace(path, kept);
  for (const Json& line : std::exchange(waiting_lines_, {})) log_->add(line);
}

void RunOutput::log(const Json& line) {
  if (!world_.is_root()) return;
  if (tensorboard_) tensorboard_->add(line);
  log_ ? log_->add(line) : waiting_lines_.push_back(line);
}

void RunOutput::keep_training(Json metrics, Json work) {
  training_metrics_ = std::move(metrics);
  work_ = std::move(work);
}

void RunOutput::keep_evaluation(const EvaluationSettings& settings, const Json& metrics, Json predictions, Json scores,
                                Json work) {
  evaluation_metrics_.update(metrics);
  if (training_metrics_.empty()) work_ = std::move(work);
  if (!settings.request.is_prediction) scores_ = std::move(scores);
  if (!settings.generation) return;
  (settings.request.is_prediction ? test_predictions_ : evaluation_predictions_) = std::move(predictions);
}

Json RunOutput::metrics() const {
  Json all = training_metrics_;
  all.update(evaluation_metrics_);
  return all;
}

Json RunOutput::report(const Engine& engine, int64_t plans) const {
  Json report = report_runtime(world_, engine, plans);
  report.update(world_.broadcast(work_));
  return report;
}

FileContents RunOutput::files(const Engine& engine, int64_t plans) const {
  const Json counts = report(engine, plans);
  const std::vector<Timeline::Span> spans = engine.timeline().read();
  const int rank = world_.placement().rank;
  const std::vector<Json> events = world_.all_gather(rank < kTracedRanks ? trace_events(spans, rank) : Json::array());
  if (!world_.is_root()) return {};

  const bool has_both = !test_predictions_.is_null() && !evaluation_predictions_.is_null();
  FileContents files;
  if (!predictions().is_null()) files.emplace_back("predictions.jsonl", as_lines(predictions()));
  if (has_both) files.emplace_back("eval_predictions.jsonl", as_lines(evaluation_predictions_));
  if (!scores_.is_null()) files.emplace_back("scores.jsonl", as_lines(scores_));
  files.emplace_back("trace.json", chrome_trace(events));
  files.emplace_back("report.html", render_page({model_name_, metrics(), counts, log_ ? log_->read() : waiting_lines_,
                                                 predictions(), spans}));
  files.emplace_back("report.json", as_text(counts));
  files.emplace_back("metrics.json", as_text(metrics()));
  return files;
}

}  // namespace partita

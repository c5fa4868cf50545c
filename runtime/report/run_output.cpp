#include "runtime/report/run_output.h"

#include <fmt/ranges.h>

#include <utility>

#include "comm/agreement.h"
#include "comm/rank_log.h"
#include "runtime/report/chrome_trace.h"
#include "runtime/report/folder_contents.h"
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
      writes_tensorboard_(job.output.reports_to_tensorboard()),
      tracker_names_(job.output.python_trackers()) {
  if (writes_tensorboard_) logging_dir_ = job.output.logging_dir.stated();
  if (!tracker_names_.empty()) run_name_ = job.output.run_name.stated();
  const std::vector<std::string> others = job.output.other_trackers();
  if ((writes_tensorboard_ || !tracker_names_.empty()) && !others.empty() && world.is_root())
    print_note(fmt::format("of report_to, these have no effect here: {}", fmt::join(others, ", ")));
}

void RunOutput::start_trackers(const std::function<Json()>& config) {
  if (tracker_names_.empty() || !world_.is_root() || trackers_) return;
  trackers_ = std::make_unique<Trackers>(tracker_names_, run_name_, config());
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
  if (trackers_) trackers_->add(line);
  log_ ? log_->add(line) : waiting_lines_.push_back(line);
  page_is_stale_ = true;
}

void RunOutput::keep_training(Json metrics, Json work) {
  training_metrics_ = std::move(metrics);
  work_ = std::move(work);
}

void RunOutput::keep_evaluation(const EvaluationSettings& settings, const Json& metrics, Json predictions, Json scores,
                                Json hardest_rows, Json work) {
  evaluation_metrics_.update(metrics);
  if (training_metrics_.empty()) work_ = std::move(work);
  if (!settings.request.is_prediction) {
    scores_ = std::move(scores);
    hardest_rows_ = std::move(hardest_rows);
  }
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

FileContents RunOutput::files(const Engine& engine, int64_t plans, const Json& job) const {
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
  files.emplace_back(kPageFile, render_page({model_name_, metrics(), counts, log_ ? log_->read() : waiting_lines_,
                                             predictions(), hardest_rows_, job, spans}));
  files.emplace_back("report.json", as_text(counts));
  files.emplace_back("metrics.json", as_text(metrics()));
  return files;
}

// It has rank 0's own counts and no timeline, since those would make the other ranks or the GPU wait.
void RunOutput::refresh_page(const OutputFolder& folder, const Engine& engine, int64_t plans,
                             const std::string& progress) {
  constexpr double kLeastSeconds = 10;
  constexpr double kMostShareOfTime = 0.01;
  if (!page_is_stale_ || !log_ || since_page_.seconds() < page_interval_) return;
  const Stopwatch writing;
  Json counts = report_runtime(*make_solo_world(), engine, plans);
  counts["ranks"] = world_.placement().size;
  try {
    folder.write_page(render_page({model_name_,
                                   evaluation_metrics_,
                                   counts,
                                   log_->read(),
                                   predictions(),
                                   hardest_rows_,
                                   folder.settings(),
                                   {},
                                   progress}));
  } catch (const Error& error) {
    log_for_rank(error.what());  // the page is not worth a run
  }
  page_is_stale_ = false;
  since_page_ = {};
  page_interval_ = std::max(kLeastSeconds, writing.seconds() / kMostShareOfTime);
}

}  // namespace partita

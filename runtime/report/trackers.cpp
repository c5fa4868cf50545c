#include "runtime/report/trackers.h"

#include "core/error.h"
#include "core/progress.h"
#include "core/stopwatch.h"
#include "io/python.h"
#include "runtime/report/notices.h"

namespace partita {
namespace {

constexpr const char* kFeederScript =
#include "feed_trackers.py.inc"
    ;

constexpr double kMostSecondsToFinish = 60;

}  // namespace

Trackers::Trackers(const std::vector<std::string>& names, const std::optional<std::string>& run_name,
                   const Json& config) {
  try {
    process_.emplace(python_command(kFeederScript, {names}));
  } catch (const InputError& error) {
    print_note(fmt::format("the job goes on without its trackers: {}", error.what()));
  }
  ask({{"start", {{"name", run_name ? Json(*run_name) : Json()}, {"config", config}}}});
}

Trackers::~Trackers() {  // NOLINT(bugprone-exception-escape)
  const Stopwatch stopwatch;
  while (ask({{"finish", {{"has_failed", std::uncaught_exceptions() > 0}}}})) {
    note_progress();
    if (stopwatch.seconds() < kMostSecondsToFinish) continue;
    print_note("a tracker has not finished within a minute, and may lack the last lines; log.jsonl has them all");
    break;
  }
}

void Trackers::add(const Json& line) {
  Json numbers = Json::object();
  for (const auto& [key, value] : line.items()) {
    if (value.is_number()) numbers[key] = value;
  }
  ask({{"log", numbers}});
}

bool Trackers::ask(const Json& request) {
  if (!process_) return false;
  const ProcessResult result =
      process_->ask(request.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
  const Json answer = Json::parse(result.output, nullptr, /*allow_exceptions=*/false);
  if (result.status != 0 || !answer.is_object()) {
    print_note(fmt::format("the job goes on without its trackers, whose Python process has ended with status {}",
                           result.status));
    process_.reset();
    return false;
  }
  for (const std::string failure : answer["failures"]) print_note("the job goes on without " + failure);
  return answer["is_busy"];
}

}  // namespace partita

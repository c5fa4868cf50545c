#include "launcher/commands/console.h"

#include <unistd.h>

#include <cstdlib>

#include "core/printable.h"
#include "launcher/commands/table.h"
#include "runtime/session/origin.h"

namespace partita {

void print_keys_without_effect(const Job& job, const JobFacts& facts) {
  if (const std::string text = describe_no_effect(job.without_effect(facts)); !text.empty()) print_note(text);
}

void announce(const Invocation& call, JobFacts::Command command, const CheckedJob& checked, const LoadedModel& model,
              const std::optional<std::filesystem::path>& folder) {
  open_rank_logs(call.world, call.job.ranks, folder);
  Notices notices(call.world);
  notices.add(describe_no_effect(call.job.without_effect(checked.facts(command))));
  add_job_notices(call.world, checked, model, notices);
}

void print_result(const std::string& text) {
  fmt::print("{}", isatty(STDOUT_FILENO) != 0 ? printable(text) : text);
  std::fflush(stdout);
}

bool writes_to_person() {
  return isatty(STDOUT_FILENO) != 0 && (!rank_starter() || std::getenv(kTerminalOutputVariable) != nullptr);
}

void print_metrics(const Json& metrics) {
  print_result(writes_to_person() ? lay_out_table(tabulate_fields(metrics), /*aligns_right=*/false) : as_text(metrics));
}

}  // namespace partita

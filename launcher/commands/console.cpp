#include "launcher/commands/console.h"

#include <unistd.h>

#include "core/printable.h"

namespace partita {

void print_unread_keys(const LayeredSettings& job) {
  if (const std::string text = describe_unread(job.unread()); !text.empty()) print_note(text);
}

void announce(const Invocation& call, const CheckedJob& checked, const LoadedModel& model,
              const std::optional<std::filesystem::path>& folder) {
  open_rank_logs(call.world, call.job, folder);
  Notices notices(call.world);
  notices.add(describe_unread(call.job.unread()));
  add_job_notices(call.world, checked, model, notices);
}

void print_result(const std::string& text) {
  fmt::print("{}", isatty(STDOUT_FILENO) != 0 ? printable(text) : text);
  std::fflush(stdout);
}

}  // namespace partita

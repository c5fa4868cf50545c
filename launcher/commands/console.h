#pragma once

#include "launcher/commands/commands.h"
#include "runtime/report/folders.h"
#include "runtime/session/job_start.h"

// What the commands say in the same way.
namespace partita {

void print_keys_without_effect(const Job& job, const JobFacts& facts);
// Collective. Opens the ranks' logs, and gives the notices.
void announce(const Invocation& call, JobFacts::Command command, const CheckedJob& checked, const LoadedModel& model,
              const std::optional<std::filesystem::path>& folder);
// To standard output. A terminal gets control characters escaped, and a file or pipe the text as it is.
void print_result(const std::string& text);
// Whether a person reads standard output. A rank cannot tell by itself, since mpirun gives it a terminal either way.
bool writes_to_person();
// A table for a person, and otherwise JSON.
void print_metrics(const Json& metrics);

}  // namespace partita

#pragma once

#include <filesystem>

#include "launcher/commands.h"
#include "runtime/backend.h"
#include "runtime/run_plan.h"

// What the commands say and write in the same way.
namespace partita {

void print_note(const std::string& text);
void print_unread_keys(const LayeredSettings& job);
// Collective, once the job's keys have all been read. Rank 0 prints them, and every rank logs them.
void print_notices(const Invocation& call, const Task& task, const Backend& backend, const RunPlan& plan);

std::string as_text(const Json& object);
void print_result(const std::string& text);

// predictions.jsonl if the task generates, report.json, and last metrics.json.
void write_results(const std::filesystem::path& folder, const Task& task, const Json& predictions, const Json& report,
                   const Json& metrics);

// Collective. Refuses a folder that cannot be written: better to learn now than after the work.
void prepare_output(World& world, const std::filesystem::path& folder);

// Collective. Opens rank-N.log in enable_each_rank_log's folder or, for several ranks, in `output_dir`. A host that
// does not share the folder makes its own.
void open_rank_logs(const Invocation& call, const std::optional<std::filesystem::path>& output_dir);

}  // namespace partita

#include "session/notices.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "comm/rank_log.h"
#include "core/printable.h"
#include "runtime/output/job_record.h"

namespace partita {
namespace {

void log_note(const std::string& text) { log_for_rank("note: " + text); }

}  // namespace

void print_note(const std::string& text) {
  log_note(text);
  fmt::print(stderr, "partita: note: {}\n", as_message(text));
}

std::string describe_unread(const std::vector<std::string>& keys) {
  return keys.empty() ? "" : fmt::format("these keys have no effect here: {}", fmt::join(keys, ", "));
}

void Notices::add(const std::string& text) {
  if (!text.empty() && given_.insert(text).second) (world_.is_root() ? print_note : log_note)(text);
}

void Notices::add_model(const ResidentModel& model) {
  const Task& task = model.task();
  if (!task.engine.unused.empty()) {
    add(fmt::format("these DeepSpeed keys have no effect here: {}", fmt::join(task.engine.unused, ", ")));
  }
  if (const auto record = task.engine.training ? std::nullopt : JobRecord::read(task.folder);
      record && record->history && !record->has_model) {
    add(fmt::format("the last training job in {} has not finished, so the model there may be from before it",
                    task.folder.string()));
  }
  add_rows(task.training_data, "training ");
  if (const ModelSpec& spec = task.model->spec(); spec.vocabulary > spec.stored_vocabulary) {
    add(
        fmt::format("the vocabulary grows from the checkpoint's {} entries to the tokenizer's {}; each new row is the "
                    "mean of the old",
                    spec.stored_vocabulary, spec.vocabulary));
  }
  const Backend& backend = model.backend();
  if (const int64_t sharers = backend.device->kind() != "cpu" ? world_.maximum(backend.sharers) : 1; sharers > 1) {
    add(fmt::format("{} ranks share one GPU, which is slow", sharers));
  }
  add_assignment(*model.own());
}

void Notices::add_rows(const Dataset& data, std::string_view kind) {
  for (const std::string& remark : data.remarks) add(remark);
  if (data.cut_sources + data.cut_targets > 0) {
    add(fmt::format("of {} {}rows, {} are cut to max_source_length and {} to max_target_length{}", data.examples.size(),
                    kind, data.cut_sources, data.cut_targets,
                    data.reaches_position_limit ? " or the model's positions" : ""));
  }
  if (data.assumed_block_size) {
    add(fmt::format("{} is cut into blocks of {} tokens; block_size sets that", data.key, *data.assumed_block_size));
  }
  if (data.dropped_tokens > 0) {
    add(fmt::format("the last {} {}tokens do not fill a block, and are left out", data.dropped_tokens, kind));
  }
  if (data.is_held_out) add(fmt::format("there is no validation_file, so evaluation takes {}", data.key));
}

void Notices::add_assignment(const Assignment& assignment) {
  add_rows(assignment.task.dataset);
  if (!assignment.plan) return;
  for (const std::string& text : assignment.plan->notices) add(text);
}

}  // namespace partita

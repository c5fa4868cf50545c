#include "runtime/report/notices.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "comm/rank_log.h"
#include "core/printable.h"

namespace partita {
namespace {

void log_note(const std::string& text) { log_for_rank("note: " + text); }

}  // namespace

void print_note(const std::string& text) {
  log_note(text);
  fmt::print(stderr, "partita: note: {}\n", as_message(text));
}

std::string describe_no_effect(const std::vector<std::string>& keys) {
  return keys.empty() ? "" : fmt::format("these keys have no effect here: {}", fmt::join(keys, ", "));
}

void Notices::add(const std::string& text) {
  if (!text.empty() && given_.insert(text).second) (world_.is_root() ? print_note : log_note)(text);
}

void Notices::add_rows(const DataFacts& data, std::string_view kind) {
  add_all(data.remarks);
  if (data.cut_sources + data.cut_targets > 0) {
    add(fmt::format("of {} {}rows, {} are cut to max_source_length and {} to max_target_length{}", data.example_count,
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

}  // namespace partita

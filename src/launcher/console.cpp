#include "launcher/console.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "comm/rank_log.h"
#include "io/files.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

using Note = void (*)(const std::string&);

void log_note(const std::string& text) { log_for_rank("note: " + text); }

void note_unread_keys(const LayeredSettings& job, Note note) {
  const std::vector<std::string> unread = job.unread();
  if (!unread.empty()) note(fmt::format("these keys have no effect here: {}", fmt::join(unread, ", ")));
}

void note_cuts(const Dataset& data, std::string_view kind, Note note) {
  if (data.cut_sources + data.cut_targets > 0) {
    note(fmt::format("of {} {}rows, {} are cut to max_source_length and {} to max_target_length", data.examples.size(),
                     kind, data.cut_sources, data.cut_targets));
  }
  if (data.dropped_tokens > 0) {
    note(fmt::format("the last {} {}tokens do not fill a block, and are left out", data.dropped_tokens, kind));
  }
}

}  // namespace

void print_note(const std::string& text) {
  log_note(text);
  fmt::print(stderr, "partita: note: {}\n", text);
}

void print_unread_keys(const LayeredSettings& job) { note_unread_keys(job, print_note); }

void print_notices(const Invocation& call, const Task& task, const Backend& backend, const RunPlan& plan) {
  const Note note = call.world.is_root() ? print_note : log_note;
  note_unread_keys(call.job, note);
  if (!task.engine.unused.empty()) {
    note(fmt::format("these DeepSpeed keys have no effect here: {}", fmt::join(task.engine.unused, ", ")));
  }
  note_cuts(task.training_data, "training ", note);
  note_cuts(task.dataset, "", note);
  if (const ModelSpec& spec = task.model->spec(); spec.vocabulary > spec.stored_vocabulary) {
    note(
        fmt::format("the vocabulary grows from the checkpoint's {} entries to the tokenizer's {}; each new row is the "
                    "mean of the old",
                    spec.stored_vocabulary, spec.vocabulary));
  }
  if (const int64_t sharers = call.gpu ? call.world.maximum(backend.sharers) : 1; sharers > 1) {
    note(fmt::format("{} ranks share one GPU, which is slow", sharers));
  }
  for (const std::string& text : plan.notices) note(text);
}

std::string as_text(const Json& object) { return object.dump(2) + "\n"; }

void print_result(const std::string& text) {
  fmt::print("{}", text);
  std::fflush(stdout);
}

void write_results(const fs::path& folder, const Task& task, const Json& predictions, const Json& report,
                   const Json& metrics) {
  std::string lines;
  for (const Json& row : predictions) lines += row.dump() + "\n";
  if (task.generation) write_file_atomically(folder / "predictions.jsonl", lines);
  write_file_atomically(folder / "report.json", as_text(report));
  write_file_atomically(folder / "metrics.json", as_text(metrics));
}

void prepare_output(World& world, const fs::path& folder) {
  check_together(world, [&] {
    if (!world.is_root()) return;
    try {
      fs::create_directories(folder);
      write_file_atomically(folder / ".partita-probe", "");
      fs::remove(folder / ".partita-probe");
    } catch (const fs::filesystem_error& error) {
      throw InputError("cannot create output_dir {}: {}; choose another", folder.string(), error.code().message());
    } catch (const Error& error) {
      throw InputError("{}; choose another output_dir", error.what());
    }
  });
}

void open_rank_logs(const Invocation& call, const std::optional<fs::path>& output_dir) {
  World& world = call.world;
  const auto open_in = [&](const fs::path& folder) {
    std::error_code ignored;
    fs::create_directories(folder, ignored);
    open_rank_log(folder / fmt::format("rank-{}.log", world.placement().rank));
  };
  std::string failure;
  check_together(world, [&] {
    const Setting chosen = call.job["enable_each_rank_log"];
    const bool is_chosen = chosen && !plain_value(chosen.value()).is_null();
    const std::optional<fs::path> folder = is_chosen ? fs::path(*chosen.text()) : output_dir;
    try {
      if (folder && (is_chosen || world.placement().size > 1)) open_in(*folder);
    } catch (const InputError& error) {
      if (is_chosen) chosen.refuse(fmt::format("it must be a folder for the logs: {}", error.what()));
      failure = fmt::format("{} keeps no log: {}", name_rank(world.placement()), error.what());
    }
  });
  for (const std::string& each : world.all_gather(failure)) {
    if (!each.empty() && world.is_root()) return print_note(each);
  }
}

}  // namespace partita

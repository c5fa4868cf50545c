#include "launcher/console.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "io/files.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

void note_cuts(const Dataset& data, std::string_view kind) {
  if (data.cut_sources + data.cut_targets > 0) {
    print_note(fmt::format("of {} {}rows, {} are cut to max_source_length and {} to max_target_length",
                           data.examples.size(), kind, data.cut_sources, data.cut_targets));
  }
  if (data.dropped_tokens > 0) {
    print_note(fmt::format("the last {} {}tokens do not fill a block, and are left out", data.dropped_tokens, kind));
  }
}

}  // namespace

void print_note(const std::string& text) { fmt::print(stderr, "partita: note: {}\n", text); }

void print_unread_keys(const LayeredSettings& job) {
  const std::vector<std::string> unread = job.unread();
  if (!unread.empty()) print_note(fmt::format("these keys have no effect here: {}", fmt::join(unread, ", ")));
}

void print_notices(const Invocation& call, const Task& task, const Backend& backend, const RunPlan& plan) {
  if (!call.world.is_root()) return;
  print_unread_keys(call.job);
  if (!task.engine.unused.empty()) {
    print_note(fmt::format("these DeepSpeed keys have no effect here: {}", fmt::join(task.engine.unused, ", ")));
  }
  note_cuts(task.training_data, "training ");
  note_cuts(task.dataset, "");
  if (const ModelSpec& spec = task.model->spec(); spec.vocabulary > spec.stored_vocabulary) {
    print_note(
        fmt::format("the vocabulary grows from the checkpoint's {} entries to the tokenizer's {}; each new row is the "
                    "mean of the old",
                    spec.stored_vocabulary, spec.vocabulary));
  }
  if (call.gpu && backend.sharers > 1)
    print_note(fmt::format("{} ranks share one GPU, which is slow", backend.sharers));
  for (const std::string& text : plan.notices) print_note(text);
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

}  // namespace partita

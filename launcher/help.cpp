#include "launcher/help.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "launcher/commands/bench/workload.h"
#include "runtime/job/keys.h"

namespace partita {
namespace {

std::string_view takes(Arity arity) {
  switch (arity) {
    case Arity::optional_boolean:
      return "switch";
    case Arity::several:
      return "list";
    default:
      return "value";
  }
}

// Markdown would read these as markup.
std::string as_cell(std::string_view text) {
  std::string cell;
  for (const char letter : text) {
    if (std::string_view("*[|<").find(letter) != std::string_view::npos) cell += '\\';
    cell += letter;
  }
  return cell;
}

std::string list_refused() {
  std::string text = "| Key | Allowed | Otherwise |\n|---|---|---|\n";
  for (const FixedSetting& fixed : fixed_settings()) {
    text +=
        fmt::format("| `{}` | {} | {} |\n", fixed.name,
                    fixed.neutral.is_null() ? "" : fmt::format("`{}`", fixed.neutral.dump()), as_cell(fixed.remedy));
  }
  return text;
}

std::string list_guarded() {
  std::string text = "| Key | Refused |\n|---|---|\n";
  for (const Key& key : guarded_keys()) text += fmt::format("| `{}` | {} |\n", key.name, as_cell(key.help));
  return text;
}

std::string list_without_effect() {
  constexpr size_t kWidth = 118;
  std::string text;
  std::string line;
  for (const std::string_view name : keys_without_effect()) {
    if (line.size() + name.size() + 3 > kWidth) text += std::exchange(line, "") + "\n";
    line += fmt::format("{}`{}`", line.empty() ? "" : " ", name);
  }
  return text + line + "\n";
}

}  // namespace

std::string help_text() {
  std::string text =
      fmt::format(R"(Fine-tunes and evaluates Hugging Face models, and generates from them, with ZeRO sharding.

Usage:
  partita evaluate [JOB] [--KEY VALUE]...       the loss; with predict_with_generate, predictions and text metrics too
  partita generate [JOB] [--KEY VALUE]...       predictions for test_file, or for --prompt TEXT
  partita train [JOB] [--KEY VALUE]...          fine-tunes on train_file, evaluating on the way
  partita run [JOB] [--KEY VALUE]...            whichever of do_train, do_eval and do_predict are set
  partita launch [FLAG]... PROGRAM [ARG]...     ranks for your own script, with the flags of Ranks and Hosts, and device
  partita plan [JOB|WORKLOAD] [--KEY VALUE]...  memory, traffic and time on a cluster, without running the job
  partita export CHECKPOINT DIR                 a Hugging Face folder from a sharded checkpoint
  partita score --predictions F --references F  text metrics for existing files
  partita verify --model_name_or_path M         each block's output against transformers'; exit 1 past --tolerance
  partita bench WORKLOAD|JOB [--KEY VALUE]...   times a job, or one of the workloads
  partita compare BASE NEW                      two output folders or bench results; exit 1 on a regression
  partita keys                                  every key, in Markdown, with those that are refused or have no effect
  partita --help | --version

JOB is a flat YAML or JSON file. Every key is also a flag, and a flag wins. The same command runs under mpirun or srun.
Workloads: {}.
Exit status: 0 done, 1 failed while running or a gate failed, 2 refused before any work began.
)",
                  fmt::join(Workload::names(), ", "));
  for (const KeyGroup& group : documented_keys()) {
    text += fmt::format("\n{}:\n", group.title);
    for (const Key& key : group.keys) text += fmt::format("  --{:<30}{}\n", key.name, key.help);
  }
  return text;
}

std::string key_reference() {
  std::string text = R"(# Keys

<!-- Made by `partita keys > docs/keys.md`, from runtime/job/keys.cpp. -->

Each key may stand in a job file, be given as a flag, or be a keyword argument in Python. As a flag, a switch works bare or
with `true` or `false`, and a list is several words or JSON. [Running jobs](jobs.md) has the rules.
)";
  for (const KeyGroup& group : documented_keys()) {
    text += fmt::format("\n## {}\n\n| Key | Takes | Meaning |\n|---|---|---|\n", group.title);
    for (const Key& key : group.keys) {
      text += fmt::format("| `{}` | {} | {} |\n", key.name, takes(key.arity), as_cell(key.help));
    }
  }
  return text +
         "\n## Refused\n\nAny other value of these would change the results in a way that is not implemented.\n\n" +
         list_refused() +
         "\nThese are refused only where they would change the results, and otherwise have no effect.\n\n" +
         list_guarded() +
         "\n## Without effect\n\nThese keys of transformers and DeepSpeed are accepted, and listed once in a "
         "note.\n\n" +
         list_without_effect();
}

}  // namespace partita

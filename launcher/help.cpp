#include "launcher/help.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <utility>

#include "launcher/commands/bench/workload.h"
#include "runtime/job/job.h"

namespace partita {
namespace {

// `mark` goes on both sides of what a user would type, here and in the next.
std::string default_of(const Key& key, std::string_view mark) {
  std::string fixed = key.form().by_default;
  if (!fixed.empty()) fixed = fmt::format("{0}{1}{0}", mark, fixed);
  const std::string_view words = key.rules().unstated;
  return fmt::format("{}{}{}", fixed, fixed.empty() || words.empty() ? "" : " ", words);
}

std::string meaning_of(const Key& key, std::string_view mark) {
  std::string text(key.help());
  const std::span others = std::span(key.spellings()).subspan(1);
  if (others.empty()) return text;
  return fmt::format("{1}; also {0}{2}{0}", mark, text, fmt::join(others, fmt::format("{0} or {0}", mark)));
}

std::string help_line(const Key& key) {
  std::string text = meaning_of(key, "");
  if (const std::string choices = key.form().choices; !choices.empty()) text += "; " + choices;
  if (const std::string usual = default_of(key, ""); !usual.empty() && usual != "false") text += "; default: " + usual;
  return fmt::format("  --{:<30}{}\n", key.name(), text);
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

std::string list_applied(const KeyGroup& group) {
  std::string text = fmt::format("\n## {}\n\n", group.title());
  if (!group.rules().unstated.empty()) text += fmt::format("{}\n\n", group.rules().unstated);
  text += "| Key | Takes | Default | Meaning |\n|---|---|---|---|\n";
  for (const Key* key : group.keys()) {
    const KeyForm form = key->form();
    text += fmt::format("| `{}` | {}{} | {} | {} |\n", key->name(), form.takes,
                        form.choices.empty() ? "" : " " + form.choices, as_cell(default_of(*key, "`")),
                        as_cell(meaning_of(*key, "`")));
  }
  return text;
}

std::string list_refused() {
  const Job& job = Job::declarations();
  std::string text = "| Key | Allowed | Otherwise |\n|---|---|---|\n";
  for (const FixedKeys* group : {&job.fixed, &job.fixed_generation, &job.fixed_training, &job.fixed_dpo_and_grpo}) {
    for (const FixedKey& key : group->all) {
      text +=
          fmt::format("| `{}` | {} | {} |\n", key.name(),
                      key.neutral().is_null() ? "" : fmt::format("`{}`", key.neutral().dump()), as_cell(key.help()));
    }
  }
  return text;
}

std::string list_guarded() {
  std::string text = "| Key | Refused |\n|---|---|\n";
  for (const Key* key : Job::declarations().guarded.keys())
    text += fmt::format("| `{}` | {} |\n", key->name(), as_cell(key->help()));
  return text;
}

std::string list_without_effect() {
  constexpr size_t kWidth = 118;
  std::set<std::string_view> names;
  for (const Key& key : Job::declarations().idle.all) names.insert(key.name());
  std::string text;
  std::string line;
  for (const std::string_view name : names) {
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
  partita chat [JOB] [--KEY VALUE]...           a conversation in the terminal, one line for each turn
  partita train [JOB] [--KEY VALUE]...          fine-tunes on train_file, evaluating on the way
  partita sft [JOB] [--KEY VALUE]...            the same, with the keys and defaults of TRL's SFTTrainer
  partita dpo [JOB] [--KEY VALUE]...            learns from chosen and rejected answers, as TRL's DPOTrainer does
  partita grpo [JOB] [--KEY VALUE]...           learns from rewards for its own samples, as TRL's GRPOTrainer does
  partita run [JOB] [--KEY VALUE]...            whichever of do_train, do_eval and do_predict are set
  partita launch [FLAG]... PROGRAM [ARG]...     ranks for your own script, with the flags of Ranks and Hosts
  partita plan [JOB|WORKLOAD] [--KEY VALUE]...  memory, traffic and time on a cluster, without running the job
  partita export CHECKPOINT DIR                 a Hugging Face folder from a sharded checkpoint
  partita export ADAPTER DIR --merge            a whole model from a LoRA adapter and its base
  partita score --predictions F --references F  text metrics for existing files
  partita verify --model_name_or_path M         each block's output against transformers'; exit 1 past --tolerance
  partita bench WORKLOAD|JOB [--KEY VALUE]...   times a job, or one of the workloads
  partita compare BASE NEW                      two output folders or bench results; exit 1 on a regression
  partita keys                                  every key, in Markdown, with those that are refused or have no effect
  partita --help | --version

JOB, or --config JOB, is a flat YAML or JSON file. Every key is also a flag, and a flag wins. The same command
runs under mpirun or srun. After `plan` or `bench`, the word sft, dpo or grpo reads the job as that command does.
Workloads: {}.
Exit status: 0 done, 1 failed while running or a gate failed, 2 refused before any work began.
)",
                  fmt::join(Workload::names(), ", "));
  for (const KeyGroup* group : Job::declarations().applied_groups()) {
    text += fmt::format("\n{}:\n", group->title());
    for (const Key* key : group->keys()) text += help_line(*key);
  }
  return text;
}

std::string key_reference() {
  std::string text = R"(# Keys

<!-- Made by `partita keys > docs/keys.md`, from runtime/job/keys/. -->

Each key may stand in a job file, be given as a flag, or be a keyword argument in Python. As a flag, a switch works bare or
with `true` or `false`, and a list is several words or JSON. [Running jobs](jobs.md) has the rules.
)";
  for (const KeyGroup* group : Job::declarations().applied_groups()) text += list_applied(*group);
  return text +
         "\n## Refused\n\nAny other value of these would change the results in a way that is not implemented.\n\n" +
         list_refused() +
         "\nThese are refused only where they would change the results, and otherwise have no effect.\n\n" +
         list_guarded() +
         "\n## Without effect\n\nThese keys of transformers, TRL and DeepSpeed are accepted, and listed once in a "
         "note.\n\n" +
         list_without_effect();
}

}  // namespace partita

#include "launcher/key_reference.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <sstream>
#include <utility>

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

std::string describe_flag(const Key& key) {
  constexpr size_t kWidth = 120;
  constexpr size_t kIndent = 34;
  std::string meaning = meaning_of(key, "");
  if (const std::string choices = key.form().choices; !choices.empty()) meaning += "; " + choices;
  if (const std::string usual = default_of(key, ""); !usual.empty() && usual != "false")
    meaning += "; default: " + usual;
  std::string text;
  std::string line = fmt::format("  --{:<{}}", key.name(), kIndent - 5);
  std::istringstream words(meaning);
  for (std::string word; words >> word;) {
    if (line.size() + word.size() >= kWidth) text += std::exchange(line, std::string(kIndent - 1, ' ')) + "\n";
    line += " " + word;
  }
  return text + line + "\n";
}

std::string list_flags() {
  std::string text;
  for (const KeyGroup* group : Job::declarations().applied_groups()) {
    text += fmt::format("{}{}:\n", text.empty() ? "" : "\n", group->title());
    for (const Key* key : group->keys()) text += describe_flag(*key);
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

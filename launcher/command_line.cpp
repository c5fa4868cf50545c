#include "launcher/command_line.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/error.h"
#include "runtime/job/job.h"

namespace partita {
namespace {

using Cursor = std::vector<std::string>::const_iterator;

const Key* find_key(std::string_view name) { return Job::declarations().find(name); }

// A method may have a key of its own under a common name. It is the command, or the word after plan or bench.
const Key* find_key(std::string_view name, const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    if (const TrainingMethod* method = find_method(word)) return Job::declarations(*method).find(name);
  }
  return find_key(name);
}

bool is_flag(const std::string& word) { return word.starts_with("--"); }

// DeepSpeed's launcher has these.
std::string long_form(const std::string& word) {
  static const std::map<std::string, std::string> forms{
      {"-H", "--hostfile"}, {"-i", "--include"}, {"-e", "--exclude"}, {"-q", "--quiet"}};
  return forms.contains(word) ? forms.at(word) : word;
}

// The word after a bare boolean may be the job file.
bool looks_like_file(const std::string& word) { return word.find_first_of("./") != std::string::npos; }

// After `-token`, `token:` or `--token=`, the secret would be a stray word, and be quoted as one.
void refuse_stray_secret(const std::string& before, const std::string& word) {
  const size_t start = std::min(before.find_first_of("abcdefghijklmnopqrstuvwxyz"), before.size());
  std::string name = before.substr(start, before.find_last_not_of(":=") + 1 - start);
  std::ranges::replace(name, '-', '_');
  if (!names_secret(name) || find_key(name) == nullptr) return;
  const bool is_proper = is_flag(before) && before.size() == name.size() + 2 && word != "=" && word != ":";
  if (is_proper || (before.back() == '=' && looks_like_file(word))) return;
  throw InputError("the command line: write --{} and then its value", name);
}

// Moves `next` past the words that the flag takes.
Json take_value(const std::string& name, const Key* key, Cursor& next, Cursor end, bool precedes_command) {
  // As in Python's argparse, a word with a space in it is a value: --launcher_args "--mca btl tcp,self".
  const bool has_word = next != end && (!is_flag(*next) || next->find(' ') < next->find('='));
  if (key == nullptr || key->arity() == Arity::optional) return has_word ? Json(*next++) : Json(true);
  if (key->arity() == Arity::optional_boolean) {
    if (!has_word || looks_like_file(*next) || long_form(*next) != *next) return true;
    return precedes_command && plain_value(*next).is_string() ? Json(true) : Json(*next++);
  }
  if (!has_word) throw InputError("--{} needs a value", name);
  if (key->arity() == Arity::one || next + 1 == end || is_flag(next[1])) return *next++;
  Json list = Json::array();
  while (next != end && !is_flag(*next)) list.push_back(*next++);
  return list;
}

}  // namespace

CommandLine parse_command_line(const std::vector<std::string>& arguments) {
  CommandLine line;
  Json flags = Json::object();
  std::set<std::string> repeated;
  const auto set = [&](const std::string& name, const Json& value) {
    if (flags.contains(name) && plain_value(flags[name]) != plain_value(value)) repeated.insert(name);
    flags[name] = value;
  };
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string word = long_form(*next++);
    const bool launches = !line.words.empty() && line.words.front() == "launch";
    if (launches && word != "-h" && (word == "--" || !is_flag(word))) {
      line.program.assign(word == "--" ? next : next - 1, arguments.end());
      break;
    }
    if (next != arguments.end() && !is_flag(*next)) refuse_stray_secret(word, *next);
    if (word == "--help" || word == "-h") {
      line.wants_help = true;
    } else if (word == "--version") {
      line.wants_version = true;
    } else if (!is_flag(word)) {
      line.words.push_back(word);
    } else {
      const size_t equals = word.find('=');
      std::string name = word.substr(0, equals).substr(2);
      std::replace(name.begin(), name.end(), '-', '_');
      const Key* negated = name.starts_with("no_") && find_key(name) == nullptr ? find_key(name.substr(3)) : nullptr;
      if (equals != std::string::npos) {
        set(name, word.substr(equals + 1));
      } else if (negated != nullptr && negated->arity() == Arity::optional_boolean) {
        set(name.substr(3), false);
      } else {
        set(name, take_value(name, find_key(name, line.words), next, arguments.end(), line.words.empty() || launches));
      }
    }
  }
  // The last one wins, as in transformers, since scripts add flags to override those before.
  for (const std::string& name : repeated) {
    const Key* key = find_key(name, line.words);
    const bool takes_list = key != nullptr && key->arity() == Arity::several;
    line.notices.push_back(fmt::format("--{} is given more than once, and only the last one counts{}", name,
                                       takes_list ? "; for several values, list them after one flag" : ""));
  }
  if (flags.contains("config") && line.program.empty()) {
    if (!flags["config"].is_string()) throw InputError("--config needs a job file");
    line.config = flags["config"];
    flags.erase("config");
  }
  line.flags = Settings(std::move(flags), "the command line");
  return line;
}

}  // namespace partita

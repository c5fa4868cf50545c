#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/setting.h"
#include "runtime/job/job_facts.h"

// How a job's keys are declared. The declarations themselves are in keys/, and job.h puts them together.
namespace partita {

// Where a job's values come from, such as its flags and its file. The first layer that has a key gives its value.
using Layers = std::span<const Settings>;

// How many command-line words follow the key's flag. An optional one is true if it is left out.
enum class Arity { optional_boolean, one, several, optional };

enum KeyTrait : unsigned {
  kMayDiffer = 1U << 0,     // between ranks: it belongs to one host, or it is a path whose file is compared instead
  kKeepsResults = 1U << 1,  // an evaluation that was cut short may carry on under another value
  kNamesInput = 1U << 2,    // a file or folder that the job reads, and that its output must not replace
  kNoneUnsets = 1U << 3,    // the word None stands for no value, and hides those of lower layers
  kNoneIsText = 1U << 4,    // an exception to a group's kNoneUnsets
  kLauncherFlag = 1U << 5,  // `partita launch` applies it
  kRankFlag = 1U << 6,      // `partita launch` hands it to the program's Trainer
  kOwnCondition = 1U << 7,  // its condition stands in place of its group's
};

// Whether a key has an effect; always, if it is empty. Beside the facts, it may read the values of its own group, but
// only those that such a job has used already, since a bad value is refused when it is read.
using Condition = std::function<bool(const JobFacts&)>;

inline Condition command_is(JobFacts::Command command) {
  return [command](const JobFacts& job) { return job.is(command); };
}
// Also for the keys of `plan` and `launch`, which run no job themselves.
inline bool never(const JobFacts& /*job*/) { return false; }

// A group's rules hold for each of its keys, beside the key's own.
struct KeyRules {
  Condition when;
  unsigned traits = 0;
  std::string_view unstated;  // how the default depends on the model or on other keys; it follows any fixed default
};

class Key;

// The base of a struct whose members are keys. Its layers must outlive it.
class KeyGroup {
 public:
  KeyGroup(Layers layers, std::string_view title, KeyRules rules = {})
      : layers_(layers), title_(title), rules_(std::move(rules)) {}
  KeyGroup(const KeyGroup&) = delete;
  KeyGroup& operator=(const KeyGroup&) = delete;

  std::string_view title() const { return title_; }
  const KeyRules& rules() const { return rules_; }
  // In the order of their declarations.
  const std::vector<const Key*>& keys() const { return keys_; }

 private:
  friend class Key;

  Layers layers_;
  std::string_view title_;
  KeyRules rules_;
  std::vector<const Key*> keys_;
};

// What `partita keys` says of a key's values.
struct KeyForm {
  std::string takes;
  std::string by_default;  // empty if there is no fixed default
  std::string choices;     // as "a, b or c"; empty if there are none
};

// A key's declaration, and the place where a job states it.
//
// A bad value, like two spellings that contradict each other, is refused only when the value is read. Files that
// transformers has written hold values such as -1 and None in keys that the job may never need.
class Key {
 public:
  // `spellings` holds its name, and then any other names, as words apart. It joins `group`.
  Key(KeyGroup* group, std::string_view spellings, std::string_view help, Arity arity, KeyRules rules = {});
  Key(const Key&) = delete;
  Key& operator=(const Key&) = delete;
  virtual ~Key() = default;

  std::string_view name() const { return spellings_.front(); }
  const std::vector<std::string_view>& spellings() const { return spellings_; }
  std::string_view help() const { return help_; }
  Arity arity() const { return arity_; }
  const KeyGroup& group() const { return group_; }
  const KeyRules& rules() const { return rules_; }
  virtual KeyForm form() const { return {"JSON"}; }
  // Whether it has any of them.
  bool has(unsigned traits) const { return ((rules_.traits | group_.rules().traits) & traits) != 0; }
  bool has_effect(const JobFacts& facts) const;

  // Whether the job states a value.
  explicit operator bool() const { return is_given() && !is_none_; }
  // The same, or it says None.
  bool is_given() const { return layer_ != nullptr; }
  // The value as it was written, with its origin and spelling. It may throw InputError.
  Setting setting() const;
  // "<origin>: <spelling> is <value>, but <expectation>"
  [[noreturn]] void refuse(std::string_view expectation) const;
  [[noreturn]] void refuse_missing() const;

 protected:
  // Runs `parse` on a stated value, and keeps its InputError for whoever reads the value.
  void parse_with(const std::function<void(const Setting&)>& parse);
  void require_valid() const;

 private:
  void find_in(Layers layers);

  const KeyGroup& group_;
  std::vector<std::string_view> spellings_;
  std::string_view help_;
  Arity arity_;
  KeyRules rules_;

  const Settings* layer_ = nullptr;
  std::string_view spelling_;  // in that layer
  bool is_none_ = false;
  std::optional<std::string> refusal_;  // of the value, for whoever reads it
};

// A key with its parsed value. `Type` is one of key_types.h. Whatever returns a value may throw InputError.
//
//   NumberKey top_p{this, "top_p", "its help", {.by_default = 1, .most = 1}, {.when = &JobFacts::samples}};
template <typename Type>
class TypedKey : public Key {
 public:
  using Value = typename Type::Value;

  TypedKey(KeyGroup* group, std::string_view spellings, std::string_view help, Type type = {}, KeyRules rules = {})
      : Key(group, spellings, help, type.arity(), std::move(rules)), type_(std::move(type)) {
    parse_with([this](const Setting& setting) { stated_ = type_.read(setting); });
  }

  const std::optional<Value>& stated() const {
    require_valid();
    return stated_;
  }
  // The stated value, or else the default. A key without a default is then refused as missing.
  Value value() const { return stated() ? stated_.value() : by_default(); }
  Value by_default() const {
    if (!type_.by_default) refuse_missing();
    return type_.by_default.value();
  }
  // As stated(), under a limit that only the caller knows, such as the size of the vocabulary.
  std::optional<Value> stated_up_to(int64_t most) const { return read_up_to(setting(), most); }

  // These read what another file says in this key's place, such as a DeepSpeed config or a model's own settings.
  std::optional<Value> read(const Setting& other) const {
    return other ? std::optional<Value>(type_.read(other)) : std::nullopt;
  }
  std::optional<Value> read_up_to(const Setting& other, int64_t most) const {
    Type narrower = type_;
    narrower.most = std::min(narrower.most, most);
    return other ? std::optional<Value>(narrower.read(other)) : std::nullopt;
  }

  KeyForm form() const override { return type_.form(); }

 private:
  Type type_;
  std::optional<Value> stated_;
};

}  // namespace partita

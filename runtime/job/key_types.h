#pragma once

#include "runtime/job/key.h"

// The types that a key may have. Each holds a declaration's default and limits, and reads a value that is present or
// throws InputError.
namespace partita {

struct SwitchType {
  using Value = bool;
  std::optional<bool> by_default = false;

  Arity arity() const { return Arity::optional_boolean; }
  bool read(const Setting& setting) const { return setting.flag().value(); }
  KeyForm form() const;
};

struct IntegerType {
  using Value = int64_t;
  std::optional<int64_t> by_default;
  int64_t least = 0;
  int64_t most = Settings::kLargest;

  Arity arity() const { return Arity::one; }
  int64_t read(const Setting& setting) const { return setting.integer(least, most).value(); }
  KeyForm form() const;
};

struct NumberType {
  using Value = double;
  std::optional<double> by_default;
  double least = 0;
  double most = Setting::kNoLimit;
  bool is_positive = false;
  bool is_under_most = false;

  Arity arity() const { return Arity::one; }
  double read(const Setting& setting) const;
  KeyForm form() const;
};

struct TextType {
  using Value = std::string;
  std::optional<std::string> by_default;
  bool takes_number = false;  // as its digits

  Arity arity() const { return Arity::one; }
  std::string read(const Setting& setting) const;
  KeyForm form() const { return {"text", by_default.value_or("")}; }
};

// One of some words, in any letter case. False stands for the choice `no`, as YAML writers spell it. A key with the
// choices `true` and `false` is also a switch.
struct ChoiceType {
  using Value = std::string_view;
  std::optional<std::string_view> by_default;
  std::string_view choices;

  Arity arity() const { return choices.starts_with("true false") ? Arity::optional_boolean : Arity::one; }
  std::string_view read(const Setting& setting) const;
  KeyForm form() const;
};

// A text, or true to leave the text to Partita.
struct SwitchOrTextType {
  struct Value {
    bool is_on = false;
    std::optional<std::string> text;
  };
  std::optional<Value> by_default = Value{false, std::nullopt};
  bool may_be_bare = false;  // as a flag

  Arity arity() const { return may_be_bare ? Arity::optional : Arity::one; }
  Value read(const Setting& setting) const;
  KeyForm form() const { return {"text, or `true`"}; }
};

// One text, or a list of them.
struct TextsType {
  using Value = std::vector<std::string>;
  std::optional<Value> by_default = Value();

  Arity arity() const { return Arity::several; }
  Value read(const Setting& setting) const { return setting.texts(); }
  KeyForm form() const { return {"list of texts"}; }
};

// The same, split at commas and spaces.
struct WordsType {
  using Value = std::vector<std::string>;
  std::optional<Value> by_default = Value();
  std::string_view choices;  // empty for any word

  Arity arity() const { return Arity::several; }
  Value read(const Setting& setting) const;
  KeyForm form() const;
};

// A file or a pattern, or a list of them. A flag takes one word, since a job file may follow it.
struct FilesType {
  using Value = std::vector<std::string>;
  std::optional<Value> by_default;

  Arity arity() const { return Arity::one; }
  Value read(const Setting& setting) const;
  KeyForm form() const { return {"text, or JSON"}; }
};

// One file, whose name is then empty, or an object that gives each of several a name.
struct NamedFilesType {
  struct File {
    std::string name;
    std::string path;
  };
  using Value = std::vector<File>;
  std::optional<Value> by_default;

  Arity arity() const { return Arity::one; }
  Value read(const Setting& setting) const;
  KeyForm form() const { return {"text, or JSON"}; }
};

// One number, or a list of them.
struct NumbersType {
  using Value = std::vector<double>;
  std::optional<Value> by_default = Value();

  Arity arity() const { return Arity::several; }
  Value read(const Setting& setting) const;
  KeyForm form() const { return {"list of numbers"}; }
};

// One token id, or a list of them.
struct IdsType {
  using Value = std::vector<int64_t>;
  std::optional<Value> by_default = Value();
  int64_t most = Settings::kLargest;

  Arity arity() const { return Arity::several; }
  Value read(const Setting& setting) const { return setting.integers(0, most).value(); }
  KeyForm form() const { return {"list of ids"}; }
};

struct IdListsType {
  using Value = std::vector<std::vector<int64_t>>;
  std::optional<Value> by_default = Value();
  int64_t most = Settings::kLargest;

  Arity arity() const { return Arity::one; }
  Value read(const Setting& setting) const;
  KeyForm form() const { return {"list of lists of ids"}; }
};

using SwitchKey = TypedKey<SwitchType>;
using IntegerKey = TypedKey<IntegerType>;
using NumberKey = TypedKey<NumberType>;
using TextKey = TypedKey<TextType>;
using ChoiceKey = TypedKey<ChoiceType>;
using SwitchOrTextKey = TypedKey<SwitchOrTextType>;
using TextsKey = TypedKey<TextsType>;
using WordsKey = TypedKey<WordsType>;
using FilesKey = TypedKey<FilesType>;
using NamedFilesKey = TypedKey<NamedFilesType>;
using NumbersKey = TypedKey<NumbersType>;
using IdsKey = TypedKey<IdsType>;
using IdListsKey = TypedKey<IdListsType>;

// A key whose value is an object with keys of its own, or the file of one. Its user reads it from setting().
class ConfigKey : public Key {
 public:
  ConfigKey(KeyGroup* group, std::string_view spellings, std::string_view help, KeyRules rules = {})
      : Key(group, spellings, help, Arity::one, std::move(rules)) {}
};

}  // namespace partita

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/data/column_names.h"
#include "runtime/data/row_source.h"
#include "runtime/job/languages.h"

namespace partita {

enum class TargetRule {
  required,
  all_or_none,  // a decoder-only model's text may stand alone
  optional,
};

// Chooses the columns of source and target: as the job names them, else by its languages, else by known names, else by
// position.
class ColumnChooser {
 public:
  ColumnChooser(const DataKeys& keys, const Languages& languages, RowForm form, TargetRule targets, bool trains);

  // For every row. Throws InputError if it is of another kind, or leaves the choice in doubt.
  void look_at(const Settings& row);
  // Throws InputError if a column that is not taken may belong to the row's `source`, or be its target.
  void check_left_out(const Settings& row, const std::string& source) const;

  // Beside a template, the column that {text} stands for.
  std::string source() const { return chosen_.source.value_or("text"); }
  const std::optional<std::string>& target() const { return chosen_.target; }
  bool translates() const { return translates_; }
  const std::optional<std::string>& source_template() const { return template_; }
  // Of a column in the template. As in Alpaca, some prompts have no context.
  bool may_be_empty(const std::string& column) const;
  // Which columns were taken so far, and which were not. Empty if there was nothing to choose from.
  std::string describe() const;

 private:
  struct Choice {
    std::optional<std::string> source;  // none, if a template does not need it
    std::optional<std::string> target;

    bool operator==(const Choice&) const = default;
  };

  struct Column {
    std::string name;
    ColumnRole role = ColumnRole::unknown;
    bool holds_text = false;  // or nothing, where it was first seen
  };

  void take_languages(const Settings& row);
  void take_text_field(const Settings& row);
  void refuse_other_kinds(const Settings& row) const;
  Choice choose(const std::string& origin) const;
  void choose_source_by_name(Choice& choice) const;
  void choose_target_by_name(Choice& choice, const std::string& origin) const;
  void choose_by_position(Choice& choice, const std::string& origin) const;
  [[noreturn]] void refuse_to_choose(const std::string& origin) const;

  bool may_be_answer(const Column& column, const Json& value) const;
  bool may_be_prompt(const Column& column, const Json& value) const;

  const Column* find(std::string_view name) const;
  std::vector<const Column*> left_by(const Choice& choice) const;
  bool needs_source() const;
  bool names_source() const { return stated_.source || template_; }

  const DataKeys& keys_;
  RowForm form_;
  TargetRule targets_;
  bool trains_;
  bool applies_chat_template_;
  Choice languages_;         // none, if they cannot be the columns
  bool translates_ = false;  // they are
  Choice stated_;
  const TextKey* text_field_ = nullptr;  // dataset_text_field, where it may choose the source
  bool stands_alone_ = false;            // the job says that there is no target
  std::optional<std::string> template_;
  std::vector<std::string> template_columns_;

  std::vector<Column> seen_;  // in all rows so far
  Choice chosen_;
};

}  // namespace partita

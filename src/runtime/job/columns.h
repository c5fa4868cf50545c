#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "runtime/job/column_names.h"
#include "runtime/job/row_source.h"

namespace partita {

// A row has a column that is needed, and nothing in it.
class EmptyValue : public InputError {
 public:
  using InputError::InputError;
};

// Finds a row's source and target text, and refuses a row whose other columns may belong to either.
class Columns {
 public:
  enum class Targets {
    required,
    all_or_none,  // a decoder-only model's text may stand alone
    optional,
  };

  struct Texts {
    std::string source;
    std::vector<std::string> targets;  // none, if the rows have none
  };

  Columns(const LayeredSettings& job, RowForm form, Targets targets, bool trains);

  Texts read(const Settings& row);
  bool has_target(const Settings& row);
  // Which columns were taken so far, and which were not. Empty if there was nothing to choose from.
  std::string describe() const;
  // A source's column that has held a list of texts, which are joined with spaces.
  const std::optional<std::string>& joined_column() const { return joined_column_; }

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

  void look_at(const Settings& row);
  void refuse_other_kinds(const Settings& row) const;
  Choice choose(const std::string& origin) const;
  void choose_source_by_name(Choice& choice) const;
  void choose_target_by_name(Choice& choice, const std::string& origin) const;
  void choose_by_position(Choice& choice, const std::string& origin) const;
  [[noreturn]] void refuse_to_choose(const std::string& origin) const;

  void check_left_out(const Settings& row, const std::string& source) const;
  bool may_be_answer(const Column& column, const Json& value) const;
  bool may_be_prompt(const Column& column, const Json& value) const;

  const Column* find(std::string_view name) const;
  std::vector<const Column*> left_by(const Choice& choice) const;
  bool needs_source() const;
  bool names_source() const { return stated_.source || template_; }

  std::vector<std::string> targets_in(const Settings& row) const;
  std::string fill_template(const Settings& row);
  std::string text_in(const Settings& row, const std::string& column, std::string_view chosen_by);
  std::string source_language_in(const Settings& row);
  void refuse_disguised_list(const Settings& row, const std::string& column) const;

  RowForm form_;
  Targets targets_;
  bool trains_;
  bool translates_;  // the columns are languages
  Choice stated_;
  bool stands_alone_ = false;  // the job says that there is no target
  std::optional<std::string> template_;
  std::vector<std::string> template_columns_;

  std::vector<Column> seen_;  // in all rows so far
  Choice chosen_;
  std::optional<std::string> joined_column_;
};

}  // namespace partita

#include "runtime/data/column_chooser.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "runtime/data/row_kinds.h"

namespace partita {
namespace {

template <typename Names>
bool is_one_of(const std::optional<std::string>& column, const Names& names) {
  return column && std::ranges::count(names, *column) > 0;
}

bool is_prompt_name(const std::string& column) { return is_one_of(column, kPromptColumns); }

// And not a tag, a number or a date. Some scripts have no spaces.
bool is_prose(const Json& value) {
  if (value.is_array()) return std::any_of(value.begin(), value.end(), is_prose);
  if (!value.is_string()) return false;
  const auto is_prose_at = [](unsigned char letter, unsigned char next) {
    return letter >= 0x80 || (std::isspace(letter) != 0 && std::isalpha(next) != 0);
  };
  const auto& text = value.get_ref<const std::string&>();
  return std::ranges::adjacent_find(text, is_prose_at) != text.end();
}

bool is_part_of(const std::string& text, const Json& value) {
  if (value.is_array()) {
    return std::all_of(value.begin(), value.end(), [&](const Json& item) { return is_part_of(text, item); });
  }
  return value.is_string() && text.find(value.get_ref<const std::string&>()) != std::string::npos;
}

}  // namespace

ColumnChooser::ColumnChooser(const DataKeys& keys, const Languages& languages, RowForm form, TargetRule targets,
                             bool trains)
    : keys_(keys),
      form_(form),
      targets_(targets),
      trains_(trains),
      applies_chat_template_(keys.apply_chat_template.value()),
      template_(keys.source_template.stated()) {
  if (template_) template_columns_ = columns_in_template(*template_);
  if (template_ && template_columns_.empty()) {
    keys.source_template.refuse("it must name a column in braces, such as {text}");
  }
  if (form != RowForm::plain) {
    if (!keys.text_column && !keys.target_column) languages_ = {languages.source(), languages.target()};
    stated_ = {keys.text_column.stated(), keys.target_column.stated()};
    stands_alone_ = targets != TargetRule::required && stated_.target && plain_value(*stated_.target).is_null();
    if (stands_alone_) stated_.target.reset();
    if (targets == TargetRule::all_or_none && !keys.names_columns() && !applies_chat_template_)
      text_field_ = &keys.dataset_text_field;
  }
}

std::string ColumnChooser::describe() const {
  if (seen_.empty() || form_ == RowForm::plain) return "";
  const std::string source = template_ ? "source_template" : "the column " + quote(chosen_.source.value());
  std::string text = chosen_.target ? fmt::format("{} is the source and {} the target", source, quote(*chosen_.target))
                                    : source + " is the text, with no target";
  std::vector<std::string> others;
  for (const Column* column : left_by(chosen_)) others.push_back(column->name);
  return others.empty() ? text : fmt::format("{}; left out: {:.200}", text, fmt::format("{}", fmt::join(others, ", ")));
}

// Columns are chosen from all that the rows so far have had, so a later row's may overturn the choice.
void ColumnChooser::look_at(const Settings& row) {
  const bool is_first = seen_.empty();
  if (is_first) take_languages(row);
  if (is_first && text_field_ != nullptr) take_text_field(row);
  refuse_other_kinds(row);
  std::optional<std::string> added;
  for (const auto& [name, value] : row.values().items()) {
    if (find(name) != nullptr) continue;
    const ColumnRole role = role_of(name);
    seen_.push_back({name, role, value.is_null() || value.is_string() || is_list_of_texts(value)});
    if (role != ColumnRole::id && role != ColumnRole::metadata) added = name;
  }
  if (!is_first && !added) return;
  Choice choice = choose(row.origin());
  if (!is_first && choice != chosen_ && (targets_ != TargetRule::optional || choice.source != chosen_.source)) {
    throw InputError(
        "{} has the column {}, which the rows before it lack; give every row the same columns, or set text_column and "
        "target_column",
        row.origin(), quote(added.value()));
  }
  chosen_ = std::move(choice);
}

void ColumnChooser::take_languages(const Settings& row) {
  translates_ = is_translation(row, languages_.source, languages_.target);
  if (!translates_) return;
  if (!languages_.source) keys_.source_lang.refuse_missing();
  if (!languages_.target && targets_ != TargetRule::optional) keys_.target_lang.refuse_missing();
  stated_ = languages_;
}

// As under TRL, that text is learned whole, whatever else the row has.
void ColumnChooser::take_text_field(const Settings& row) {
  const std::string field = text_field_->value();
  const auto has = [&](const std::string& column) { return row.values().contains(column); };
  if (field.empty() || (has("prompt") && has("completion"))) return;
  if (!has(field)) {
    if (field != "text") text_field_->refuse(row.origin() + " has no such column; name one that it has");
    return;
  }
  refuse_images(row);
  stated_.source = field;
  stands_alone_ = true;
}

// A job that names its columns takes those, whatever the rest are.
void ColumnChooser::refuse_other_kinds(const Settings& row) const {
  const bool names_text =
      stated_.source && targets_ != TargetRule::required && !is_one_of(stated_.source, kPromptColumns);
  if (stated_.target || stands_alone_ || names_text) return;
  const auto is_text = [&](const char* name) { return row.has(name) && row.find(name)->is_string(); };
  const bool continues_prompt = targets_ == TargetRule::optional && (is_text("prompt") || is_text("text"));
  if (!continues_prompt) refuse_preferences(row);
  if (!continues_prompt || !row.has("rejected")) refuse_conversation(row, form_);
  refuse_images(row);
  if (!applies_chat_template_) refuse_template_options(row);
}

ColumnChooser::Choice ColumnChooser::choose(const std::string& origin) const {
  Choice choice = stated_;
  if (translates_) return choice;
  if (find("translation") != nullptr && choice == Choice() && !template_ && find("text") == nullptr) {
    throw InputError("{} holds a translation; set source_lang and target_lang", origin);
  }
  choose_source_by_name(choice);
  if (!choice.target && !stands_alone_) choose_target_by_name(choice, origin);
  choose_by_position(choice, origin);

  const bool asks =
      template_ ? std::ranges::all_of(template_columns_, is_prompt_name) : is_prompt_name(choice.source.value());
  if (trains_ && asks && !choice.target && !stands_alone_) {
    throw InputError(
        "{} has a prompt but no target to learn; add a column completion, name one with target_column, or set that to "
        "None to learn the prompts themselves",
        origin);
  }
  return choice;
}

void ColumnChooser::choose_source_by_name(Choice& choice) const {
  if (choice.source || !needs_source()) return;
  const auto take_first = [&](const auto& names) {
    for (const char* name : names) {
      const auto is_it = [&](const Column* column) { return column->name == name; };
      if (!choice.source && std::ranges::any_of(left_by(choice), is_it)) choice.source = name;
    }
  };
  if (find("completion") != nullptr) take_first(std::array{"prompt"});  // as in TRL
  take_first(std::array{"text", "prompt"});
  for (const auto& [source, target] : kSummaryColumns) {
    if (choice != Choice() || find(source) == nullptr || find(target) == nullptr) continue;
    choice = {source, stands_alone_ ? std::nullopt : std::optional<std::string>(target)};
  }
  take_first(kPromptColumns);
  take_first(kInputColumns);
  take_first(kSourceColumns);
}

void ColumnChooser::choose_target_by_name(Choice& choice, const std::string& origin) const {
  std::vector<const Column*> left = left_by(choice);
  for (const char* name : kStandardTargets) {
    if (std::ranges::count(left, find(name)) == 0) continue;
    choice.target = name;
    return;
  }
  // Beside a prompt and its answer, a further text is usually the two together.
  const auto asks = [](const Column* column) { return column->role == ColumnRole::prompt; };
  const bool is_whole = choice.source && !is_one_of(choice.source, kPromptColumns) && std::ranges::any_of(left, asks);
  const bool is_only_column = seen_.size() == 1;
  if ((is_whole || is_only_column) && targets_ != TargetRule::required) return;

  std::erase_if(left, [&](const Column* column) {
    const auto pairs = [&](const auto& pair) {
      return column->name == pair.second && is_one_of(pair.first, template_columns_);
    };
    return (column->role != ColumnRole::target && std::ranges::none_of(kSummaryColumns, pairs)) ||
           (targets_ == TargetRule::optional && !column->holds_text);
  });
  if (left.size() == 1) choice.target = left.front()->name;
  if (left.size() > 1 && targets_ != TargetRule::optional) refuse_to_choose(origin);
}

// Position decides only when it leaves no column over, takes no id for a text, and no part of a prompt for a target.
void ColumnChooser::choose_by_position(Choice& choice, const std::string& origin) const {
  const std::vector<const Column*> left = left_by(choice);
  const bool lacks_source = !choice.source && needs_source();
  const bool may_lack_target = targets_ != TargetRule::required;
  const bool is_complete =
      may_lack_target && (names_source() || is_one_of(choice.source, std::array{"text", "prompt"}));
  const bool seeks_target = !choice.target && !stands_alone_ && !is_complete &&
                            !(may_lack_target && std::ssize(left) == (lacks_source ? 1 : 0));
  const size_t wanted = (lacks_source ? 1 : 0) + (seeks_target ? 1 : 0);
  if (wanted == 0) return;

  const auto is_id = [](const Column* column) { return column->role == ColumnRole::id; };
  const auto may_be_target = [&](const Column* column) {
    if (lacks_source) return true;
    const bool is_out_of_order = !names_source() && choice.source != "text" && column < find(choice.source.value());
    return column->role != ColumnRole::prompt && column->role != ColumnRole::context && !is_out_of_order;
  };
  if (left.size() != wanted || std::ranges::any_of(left, is_id) || (seeks_target && !may_be_target(left.back()))) {
    if (may_lack_target && is_one_of(choice.source, kPromptColumns)) return;
    refuse_to_choose(origin);
  }
  // Such columns may be languages under other names, in either order.
  if (lacks_source && languages_ != Choice()) refuse_to_choose(origin);
  if (lacks_source) choice.source = left.front()->name;
  if (seeks_target) choice.target = left.back()->name;
}

void ColumnChooser::refuse_to_choose(const std::string& origin) const {
  std::vector<std::string> names(seen_.size());
  std::ranges::transform(seen_, names.begin(), &Column::name);
  throw InputError("{} has the columns {}; set text_column and target_column to say which hold source and target",
                   origin, fmt::join(names, ", "));
}

// Nothing is lost with a column whose text is in the source already.
void ColumnChooser::check_left_out(const Settings& row, const std::string& source) const {
  for (const Column* column : left_by(chosen_)) {
    const Json* value = row.find(column->name);
    if (value == nullptr) continue;
    refuse_unapplied_key(row, column->name, /*has_loss=*/targets_ != TargetRule::optional);
    if (may_be_prompt(*column, *value) && !is_part_of(source, *value)) {
      throw InputError(
          "{} has the column {} beside {}, and both may belong to the prompt; join them with a source_template such as "
          "\"{{{}}} {{{}}}\", or set text_column to take one alone",
          row.origin(), quote(column->name), quote(chosen_.source.value()), chosen_.source.value(), column->name);
    }
    if (may_be_answer(*column, *value) && !is_part_of(source, *value)) {
      throw InputError(
          "{} has the column {}, which would be left out; name the columns with text_column and target_column, or set "
          "target_column to None if the text stands alone",
          row.origin(), quote(column->name));
    }
  }
}

bool ColumnChooser::may_be_answer(const Column& column, const Json& value) const {
  if (chosen_.target || stands_alone_ || targets_ != TargetRule::all_or_none) return false;
  if (column.role == ColumnRole::target) return true;
  if (column.role == ColumnRole::id || column.role == ColumnRole::metadata) return false;
  return (!names_source() || left_by(chosen_).size() == 1) && is_prose(value);
}

bool ColumnChooser::may_be_prompt(const Column& column, const Json& value) const {
  if (names_source()) return false;
  const auto is_summarized = [&](const auto& pair) { return chosen_ == Choice{pair.first, pair.second}; };
  const bool has_usual_target =
      !chosen_.target || targets_ == TargetRule::optional || is_one_of(chosen_.target, kStandardTargets);
  if ((has_usual_target && is_one_of(chosen_.source, std::array{"text", "prompt"})) ||
      std::ranges::any_of(kSummaryColumns, is_summarized)) {
    return false;
  }
  if (column.role == ColumnRole::prompt || column.role == ColumnRole::context) return true;
  return column.role == ColumnRole::unknown && is_one_of(chosen_.source, kSourceColumns) && is_prose(value);
}

bool ColumnChooser::may_be_empty(const std::string& column) const {
  return role_of(column) == ColumnRole::context && std::ranges::any_of(template_columns_, is_prompt_name);
}

const ColumnChooser::Column* ColumnChooser::find(std::string_view name) const {
  const auto column = std::ranges::find(seen_, name, &Column::name);
  return column == seen_.end() ? nullptr : &*column;
}

std::vector<const ColumnChooser::Column*> ColumnChooser::left_by(const Choice& choice) const {
  const auto is_taken_as = [&](const std::string& column, const std::optional<std::string>& name) {
    // "answers.text" takes the column "answers", and the language "en_XX" the column "en".
    return name && (*name == column || name->starts_with(column + (translates_ ? "_" : ".")));
  };
  std::vector<const Column*> left;
  for (const Column& column : seen_) {
    const auto takes_it = [&](const std::string& name) { return is_taken_as(column.name, name); };
    if (is_taken_as(column.name, choice.source) || is_taken_as(column.name, choice.target)) continue;
    if (std::ranges::any_of(template_columns_, takes_it) || (translates_ && column.name == "translation")) continue;
    left.push_back(&column);
  }
  return left;
}

// In a template, {text} is the source column, whatever its name, unless the rows have a column called so.
bool ColumnChooser::needs_source() const {
  return !template_ || (is_one_of("text", template_columns_) && find("text") == nullptr);
}

}  // namespace partita

#include "runtime/data/chat_rows.h"

#include <map>

#include "core/error.h"
#include "io/config_file.h"
#include "runtime/data/columns.h"
#include "runtime/data/row_kinds.h"
#include "text/ascii.h"

namespace partita {
namespace {

// A quoted empty cell stands for no value too.
bool is_filled(const Settings& row, const std::string& column) {
  return row.has(column) && *row.find(column) != Json("");
}

// Templates know ShareGPT's roles by other names. Any further role is the template's own.
std::string usual_role(const Settings& role) {
  static const std::map<std::string, std::string> roles{
      {"system", "system"}, {"user", "user"},       {"human", "user"}, {"assistant", "assistant"},
      {"gpt", "assistant"}, {"model", "assistant"}, {"tool", "tool"},  {"observation", "tool"}};
  std::string name = role.text();
  std::ranges::transform(name, name.begin(), to_ascii_lower);
  const auto usual = roles.find(name);
  return usual != roles.end() ? usual->second : role.text();
}

// A table of Arrow's gives every object the keys of all the others, as nulls.
Json without_nulls(const Json& object) {
  Json kept = Json::object();
  for (const auto& [key, value] : object.items()) {
    if (!value.is_null()) kept[key] = value;
  }
  return kept;
}

// Most templates would print a list of parts as Python does, so the texts are joined.
Json read_content(const Settings& content) {
  if (!content.values().is_array()) return content.text();
  std::string text;
  for (const Settings& part : content.items()) {
    if (!part.values().is_object() || part["type"].values() != "text") part.refuse("the model reads text alone");
    text += part["text"].text();
  }
  return text;
}

Json read_message(const Settings& turn) {
  if (!turn.values().is_object()) turn.refuse("a turn must be an object with a role and a content");
  const bool is_share_gpt = turn.has("from") && !turn.has("role");
  const char* const role_key = is_share_gpt ? "from" : "role";
  const char* const content_key = is_share_gpt ? "value" : "content";
  Json message = without_nulls(turn.values());
  message.erase(role_key);
  message.erase(content_key);
  if (turn.has("tool_calls") && turn["tool_calls"].items().empty()) message.erase("tool_calls");
  message["role"] = usual_role(turn[role_key]);
  message["content"] =
      !turn.has(content_key) && message.contains("tool_calls") ? Json("") : read_content(turn[content_key]);
  if (turn.has("weight") && turn["weight"].values() != 1)
    turn.refuse("weight", "every turn counts alike; give the turns to learn as a completion");
  return message;
}

}  // namespace

ChatRows::ChatRows(const DataKeys& keys, RowForm form)
    : keys_(keys), form_(form), variables_(read_inline_config(keys.chat_template_kwargs.setting()).values()) {
  for (Json& value : variables_) value = plain_value(value);  // YAML leaves false as a text, which Jinja takes for true
}

// A job that names its columns takes those. A script's list comes as input_ids.
std::optional<std::string> ChatRows::find_column(const Settings& row) const {
  const auto holds = [&](const std::string& column) { return holds_messages(row, column, form_); };
  if (holds("input_ids")) return "input_ids";
  if (row.has("input_ids") || keys_.source_template || keys_.names_languages()) return std::nullopt;
  const std::string target = keys_.target_column.stated().value_or("completion");
  const std::string source = keys_.text_column.stated().value_or("prompt");
  if (holds(source) || (holds(target) && row.has(source))) return source;
  if (keys_.text_column || keys_.target_column) return std::nullopt;
  for (const char* column : {"messages", "conversations", "conversation"}) {
    const Json* value = row.find(column);
    if (value != nullptr && (holds(column) || (column != std::string_view("conversation") &&
                                               (value->is_structured() || value->is_string()))))
      return column;
  }
  return std::nullopt;
}

// A table's cell spells it in JSON, and so may any text.
Json ChatRows::read_value(const Settings& row, const std::string& column) const {
  const Json& value = row.values().at(column);
  if (!value.is_string()) return value;
  if (!Json::accept(value.get_ref<const std::string&>()))
    row.refuse(column, "it must be JSON; save the rows as JSON Lines");
  return parse_json(value.get_ref<const std::string&>(), row[column].origin());
}

// `role_of_a_text` is null if the column must hold a list.
Json ChatRows::read_turns(const Settings& row, const std::string& column, const char* role_of_a_text) const {
  if (role_of_a_text != nullptr && !holds_messages(row, column, form_))
    return Json::array({{{"role", role_of_a_text}, {"content", row.require<std::string>(column)}}});
  const Json turns = read_value(row, column);
  if (turns.is_array() && turns.empty()) throw EmptyValue("{}: {} has no turns", row.origin(), column);
  if (!turns.is_array()) row.refuse(column, "it must be a list of turns");
  Json messages = Json::array();
  for (const Json& turn : turns)
    messages.push_back(read_message(
        Settings::strict_view(turn, fmt::format("{}: turn {} of {}", row.origin(), messages.size() + 1, column))));
  return messages;
}

Conversation ChatRows::with_options(const Settings& row, Json messages) const {
  Conversation conversation{std::move(messages), nullptr, variables_};
  if (const Json tools = is_filled(row, "tools") ? read_value(row, "tools") : Json(); !tools.empty()) {
    if (!tools.is_array() || !std::ranges::all_of(tools, &Json::is_object))
      row.refuse("tools", "it must be a list of JSON schemas");
    conversation.tools = tools;
  }
  if (is_filled(row, "chat_template_kwargs")) {
    const Json own = read_value(row, "chat_template_kwargs");
    if (!own.is_object()) row.refuse("chat_template_kwargs", "it must be an object");
    conversation.variables.update(without_nulls(own));
  }
  return conversation;
}

std::optional<ChatRow> ChatRows::read(const Settings& row, bool has_loss) const {
  const std::optional<std::string> source = find_column(row);
  if (!source) return std::nullopt;
  if (!keys_.source_prefix.value().empty())
    keys_.source_prefix.refuse("a conversation has no one source; give it a system turn instead");
  if (has_loss && !keys_.target_column && !keys_.text_column) refuse_preferences(row);
  refuse_images(row);
  for (const auto& item : row.values().items()) refuse_unapplied_key(row, item.key(), has_loss);

  const std::string target = keys_.target_column.stated().value_or("completion");
  const bool is_prompt = source == "prompt" || (source == keys_.text_column.stated() && row.has(target));
  Json messages = read_turns(row, *source, is_prompt ? "user" : nullptr);
  // ShareGPT files keep it beside the turns.
  if (const Json* system = row.find("system"); is_filled(row, "system") && system->is_string()) {
    const Json turn{{"role", "system"}, {"content", *system}};
    if (messages[0]["role"] != "system") messages.insert(messages.begin(), turn);
    if (messages[0]["content"] != *system) row.refuse("system", "the conversation has another system turn; keep one");
  }
  ChatRow result;
  if (is_prompt) result.prompt_turns = messages.size();
  if (is_prompt && is_filled(row, target)) {
    const Json completion = read_turns(row, target, "assistant");
    messages.insert(messages.end(), completion.begin(), completion.end());
  } else if (is_prompt && has_loss) {
    throw EmptyValue("{} has a prompt and no {}; fill it in, or name its column with target_column", row.origin(),
                     target);
  } else if (!is_prompt && row.has(target)) {
    row.refuse(target,
               fmt::format("{} is a whole conversation; if it is the prompt, name it with text_column", *source));
  }
  result.conversation = with_options(row, std::move(messages));
  return result;
}

ChatRow ChatRows::from_texts(const Settings& row, const std::string& source,
                             const std::vector<std::string>& targets) const {
  Json messages = Json::array({{{"role", "user"}, {"content", source}}});
  if (!targets.empty()) messages.push_back({{"role", "assistant"}, {"content", targets.front()}});
  return {with_options(row, std::move(messages)), 1};
}

}  // namespace partita

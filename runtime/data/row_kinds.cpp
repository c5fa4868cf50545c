#include "runtime/data/row_kinds.h"

#include <algorithm>
#include <cstring>
#include <initializer_list>

#include "core/error.h"

namespace partita {
namespace {

bool is_key_among(std::string key, std::initializer_list<std::string_view> names) {
  for (char& letter : key) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return std::ranges::count(names, key) > 0;
}

bool is_blank_value(const Json& value) {
  return value.empty() || (value.is_string() && value.get_ref<const std::string&>().empty());
}

bool is_message(const Json& value) {
  return (value.contains("role") && value.contains("content")) || (value.contains("from") && value.contains("value"));
}

bool has_message(const Json& value) {
  return value.is_array() ? std::ranges::any_of(value, has_message) : is_message(value);
}

// As Python or JSON spells a list in a table's cell.
bool spells_messages(const std::string& cell) {
  const auto has_key = [&](const char* key) {
    return cell.find(fmt::format("'{}':", key)) != std::string::npos ||
           cell.find(fmt::format("\"{}\":", key)) != std::string::npos;
  };
  return cell.starts_with("[{") && ((has_key("role") && has_key("content")) || (has_key("from") && has_key("value")));
}

bool is_verdict(const Json& written) {
  const Json value = plain_value(written);
  return value.is_boolean() || value == 0 || value == 1;
}

bool changes_loss(const Json& weights) {
  if (weights.is_array()) return std::any_of(weights.begin(), weights.end(), changes_loss);
  return weights.is_number() ? weights != 1 : weights == false;
}

}  // namespace

void refuse_preferences(const Settings& row) {
  std::string verdict;
  bool has_answer = false;
  for (const auto& [key, value] : row.values().items()) {
    if (strcasestr(key.c_str(), "rejected") != nullptr && (value.is_string() || value.is_structured())) {
      throw InputError(
          "{} has the column {}; preference rows are for `partita dpo` and DPOTrainer. To learn "
          "one answer alone, name it with target_column",
          row.origin(), quote(key));
    }
    if (is_key_among(key, {"label", "kto_tag"}) && is_verdict(value)) verdict = key;
    has_answer |= is_key_among(key, {"completion", "response", "answer", "output"});
  }
  if (verdict.empty() || !has_answer) return;
  row.refuse(
      verdict,
      "answers that are labelled good or bad are for KTO, which Partita lacks. Pair them up for `partita dpo`, keep "
      "the good rows and remove that column, or set target_column to learn every answer");
}

bool holds_messages(const Settings& row, const std::string& column, RowForm form) {
  const Json* value = row.find(column);
  if (value == nullptr) return false;
  return form == RowForm::table ? spells_messages(value->get_ref<const std::string&>()) : has_message(*value);
}

void refuse_conversation(const Settings& row, RowForm form) {
  if (is_message(row.values()))
    throw InputError("{} is a message; put the turns of a conversation into one row, as a list under messages",
                     row.origin());
  for (const auto& item : row.values().items()) refuse_messages(row, item.key(), form);
}

void refuse_messages(const Settings& row, const std::string& column, RowForm form) {
  if (!holds_messages(row, column, form)) return;
  throw InputError(
      "{} holds messages in {}; to read a conversation, call that column messages or name it with text_column",
      row.origin(), quote(column));
}

void refuse_images(const Settings& row) {
  for (const auto& [key, value] : row.values().items()) {
    if (is_blank_value(value) || !is_key_among(key, {"image", "images", "video", "videos"})) continue;
    row.refuse(key,
               "the model reads text alone; remove that column, or name the others with text_column and target_column");
  }
}

void refuse_template_options(const Settings& row) {
  for (const auto& [key, value] : row.values().items()) {
    if (is_blank_value(value) || !is_key_among(key, {"tools", "chat_template_kwargs"})) continue;
    row.refuse(key, "only a chat template takes that; give the row as messages, or set apply_chat_template");
  }
}

void refuse_unapplied_key(const Settings& row, const std::string& key, bool has_loss) {
  const Json& value = row.values().at(key);
  if (is_blank_value(value)) return;
  if (is_key_among(key, {"weight", "weights", "sample_weight", "sample_weights", "loss_weight", "loss_weights",
                         "token_weights", "advantages"})) {
    if (!has_loss || !changes_loss(plain_value(value))) return;
    row.refuse(key,
               "every label counts alike; remove that column, or give a script's step() input_ids with token_weights");
  }
  if (is_key_among(key, {"loss_mask", "loss_masks", "label_mask", "labels_mask", "assistant_mask"})) {
    if (!has_loss || !changes_loss(plain_value(value))) return;
    row.refuse(key, "that mask is not applied; give input_ids with labels of -100, or with a completion_mask");
  }
  if (key == "shift_labels") row.refuse(key, "labels are shifted here; give labels that line up with input_ids");
  if (is_key_among(key, {"completion_mask", "assistant_masks", "position_ids", "seq_lengths", "decoder_input_ids"})) {
    row.refuse(key, "it does not go with this row and model; remove that column, or give input_ids and labels");
  }
  if (is_key_among(key, {"inputs_embeds", "decoder_inputs_embeds", "decoder_position_ids", "encoder_outputs",
                         "past_key_values", "cache_position", "head_mask", "cu_seq_lens_q", "cu_seq_lens_k",
                         "cu_seqlens", "num_items_in_batch", "logits_to_keep", "pixel_values", "input_features"})) {
    row.refuse(key, "that input of transformers' models is not supported; remove that column");
  }
}

}  // namespace partita

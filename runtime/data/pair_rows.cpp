#include "runtime/data/pair_rows.h"

#include <algorithm>

#include "core/error.h"
#include "model/micro_batch.h"
#include "runtime/data/column_names.h"
#include "runtime/data/row_kinds.h"

namespace partita {
namespace {

bool holds_ids(const Json& value) { return value.is_array() && std::ranges::all_of(value, &Json::is_number); }

// Takes the common beginning off two answers, as TRL's extract_prompt does. Each keeps at least its last item.
Json take_common_start(Json& chosen, Json& rejected) {
  const auto take = [&](auto one, auto other, auto adjust) {
    const auto shorter = std::min(std::ssize(one), std::ssize(other));
    auto count = std::ranges::mismatch(one, other).in1 - one.begin();
    count = adjust(one, std::min(count, std::max<int64_t>(shorter - 1, 0)), count < shorter);
    chosen = decltype(one)(one.begin() + count, one.end());
    rejected = decltype(one)(other.begin() + count, other.end());
    return Json(decltype(one)(one.begin(), one.begin() + count));
  };
  if (chosen.is_array())
    return take(chosen.get<Json::array_t>(), rejected.get<Json::array_t>(),
                [](auto&, int64_t count, bool) { return count; });
  return take(chosen.get<std::string>(), rejected.get<std::string>(),
              [](const std::string& text, int64_t count, bool differ) {
                while (count > 0 && (text[count] & 0xC0) == 0x80) --count;  // inside a character
                return count - (differ && count > 0 && text[count - 1] == ' ' ? 1 : 0);
              });
}

// Without this, a question under another name would be left out in silence.
void refuse_unread_prompt(const Settings& row, const Json& prompt) {
  for (const auto& item : row.values().items()) {
    if (!prompt.is_null() || (role_of(item.key()) != ColumnRole::prompt && item.key() != "input")) continue;
    if (row.has(item.key()) && item.value() != Json(""))
      row.refuse(item.key(), "there is no column prompt; if this is the prompt, name it with text_column");
  }
}

int64_t prompt_length(const Example& example) {
  return std::ssize(sharable_prompt({}, example.inputs, example.labels));
}

}  // namespace

PairReader::PairReader(const DataKeys& keys, const RowNeeds& needs, RowForm form)
    : keys_(keys), needs_(needs), form_(form), reader_(keys, needs, RowForm::typed, /*joined=*/true) {
  const bool has_codes = needs.tokenizer != nullptr && !needs.tokenizer->languages().tokens.empty();
  for (const TextKey* key : {&keys.target_column, &keys.source_template, &keys.source_lang, &keys.target_lang}) {
    const bool sets_code = has_codes && (key == &keys.source_lang || key == &keys.target_lang);
    if (*key && !sets_code)
      key->refuse("dpo reads the columns prompt, chosen and rejected; only text_column may name another prompt");
  }
}

// Null if there is none.
Json PairReader::value_of(const Settings& row, const std::string& column) const {
  const std::string name = row.has(column) ? column : column + "_ids";
  if (!row.has(name)) return nullptr;
  const Json& value = *row.find(name);
  if (form_ == RowForm::table && (name != column || holds_messages(row, name, form_))) {
    if (!Json::accept(value.get_ref<const std::string&>()))
      row.refuse(name, "it must be JSON; save the rows as JSON Lines");
    return parse_json(value.get_ref<const std::string&>(), row[name].origin());
  }
  if (!value.is_string() && !value.is_array()) row.refuse(name, "it must be a text, a list of turns or a list of ids");
  return value;
}

Settings PairReader::half_of(const Settings& row, const Json& prompt, const Json& answer) const {
  Json half = Json::object();
  if (!holds_ids(answer) || !holds_ids(prompt)) {
    half = {{keys_.text_column.stated().value_or("prompt"), prompt}, {"completion", answer}};
    for (const char* key : {"system", "tools", "chat_template_kwargs"}) {
      if (const Json* value = row.find(key)) half[key] = *value;
    }
  } else if (needs_.spec.encoder) {
    half = {{"input_ids", prompt}, {"labels", answer}};
  } else {
    half = {{"input_ids", prompt}, {"labels", TokenIds(prompt.size(), kIgnoredLabel)}};
    for (Json& ids : half) ids.insert(ids.end(), answer.begin(), answer.end());
  }
  return {std::move(half), row.origin()};
}

PairReader::Begun PairReader::begin(const Settings& row) {
  refuse_images(row);
  for (const auto& item : row.values().items()) refuse_unapplied_key(row, item.key(), /*has_loss=*/true);
  for (const char* column : {"chosen", "rejected"}) {
    if (!value_of(row, column).is_null()) continue;
    if (row.values().contains(column))
      throw EmptyValue("{}: {} is null or empty; fill it in, or remove the row", row.origin(), column);
    throw InputError("{} has no column {}; dpo needs a chosen and a rejected answer in each row", row.origin(), column);
  }
  Json chosen = value_of(row, "chosen");
  Json rejected = value_of(row, "rejected");
  if (chosen.type() != rejected.type())
    throw InputError("{}: chosen and rejected must both be texts, or both be lists", row.origin());

  // Some data sets give the prompt as a text, and again at the start of both conversations.
  Json prompt = value_of(row, keys_.text_column.stated().value_or("prompt"));
  if (prompt.is_null() && keys_.text_column)
    keys_.text_column.refuse(fmt::format("{} has no such value", row.origin()));
  const bool repeats_prompt =
      prompt.is_string() && chosen.is_array() && chosen.size() > 1 && rejected.size() > 1 && chosen[0] == rejected[0];
  if (prompt.is_null() || repeats_prompt) {
    if (needs_.spec.encoder) throw InputError("{} has no prompt, which a model with an encoder needs", row.origin());
    refuse_unread_prompt(row, prompt);
    prompt = take_common_start(chosen, rejected);
  }

  return {reader_.begin(half_of(row, prompt, chosen)), reader_.begin(half_of(row, prompt, rejected))};
}

std::optional<PairReader::Pair> PairReader::finish(Begun row) const {
  const std::string origin = row[0].origin;
  Pair pair{reader_.finish(std::move(row[0])), reader_.finish(std::move(row[1]))};
  if (!needs_.spec.encoder) {
    // The answers begin where the first of them parts from the prompt's own tokens.
    const int64_t start = std::min(prompt_length(pair[0].example), prompt_length(pair[1].example));
    const std::optional<int64_t> max_length = needs_.sft ? needs_.sft->max_length : std::nullopt;
    if (max_length && start >= *max_length && !needs_.sft->keeps_end) return std::nullopt;
    for (RowReader::Result& half : pair) {
      Example& example = half.example;
      std::copy(example.inputs.begin() + start, example.inputs.end(), example.labels.begin() + start);
      half.row_is_cut = reader_.cut_row(example, max_length);
    }
  }
  try {
    for (const RowReader::Result& half : pair) reader_.check_lengths(half.example);
  } catch (const InputError& error) {
    throw InputError("{}: {}", origin, error.what());
  }
  pair[1].example.joins_pack = true;
  return pair;
}

}  // namespace partita

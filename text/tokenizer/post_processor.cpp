#include "text/tokenizer/post_processor.h"

#include "text/tokenizer/tokenizer_json.h"

namespace partita {
namespace {

int32_t checked_id(const Settings& id, int32_t vocabulary_size) {
  if (read_index(id) >= vocabulary_size) id.refuse("it must be an id of the vocabulary");
  return read_index(id);
}

PostProcessor from_template(const Settings& stage, int32_t vocabulary_size) {
  PostProcessor frame;
  int texts = 0;
  for (const Settings& item : stage["single"].items()) {
    if (!item["Sequence"].is_null()) {
      if (item["Sequence"]["id"].text() != "A") item["Sequence"]["id"].refuse("it must be \"A\"");
      ++texts;
      continue;
    }
    for (const Settings& id : stage["special_tokens"][item["SpecialToken"]["id"].text()]["ids"].items()) {
      (texts == 0 ? frame.before : frame.after).push_back(checked_id(id, vocabulary_size));
    }
  }
  if (texts != 1) stage["single"].refuse("it must hold the text exactly once");
  return frame;
}

PostProcessor roberta(const Settings& stage, int32_t vocabulary_size) {
  const auto id_in = [vocabulary_size](const Settings& pair) {
    const std::vector<Settings> items = pair.items();
    if (items.size() != 2) pair.refuse("it must be a token and its id");
    return checked_id(items[1], vocabulary_size);
  };
  return {{id_in(stage["cls"])}, {id_in(stage["sep"])}};
}

PostProcessor sequence(const std::vector<Settings>& stages, int32_t vocabulary_size) {
  const auto adds_tokens = [](const PostProcessor& frame) { return !frame.before.empty() || !frame.after.empty(); };
  PostProcessor result;
  for (const Settings& stage : stages) {
    PostProcessor frame = make_post_processor(stage, vocabulary_size);
    if (!adds_tokens(frame)) continue;
    // tokenizers would take the first stage's tokens and the text for a pair of texts.
    if (adds_tokens(result)) stage.refuse("type", "it is a second stage that adds tokens, which is not supported");
    result = std::move(frame);
  }
  return result;
}

}  // namespace

PostProcessor make_post_processor(const Settings& stage, int32_t vocabulary_size) {
  if (stage.is_null()) return {};
  const std::string type = stage["type"].text();
  if (type == "ByteLevel") return {};  // it changes only offsets
  if (type == "RobertaProcessing") return roberta(stage, vocabulary_size);
  if (type == "TemplateProcessing") return from_template(stage, vocabulary_size);
  if (type == "Sequence") return sequence(stage["processors"].items(), vocabulary_size);
  stage["type"].refuse_unsupported("ByteLevel, RobertaProcessing, TemplateProcessing, Sequence");
}

}  // namespace partita

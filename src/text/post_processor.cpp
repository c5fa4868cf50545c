#include "text/post_processor.h"

namespace partita {

PostProcessor make_post_processor(const Field& stage, int32_t vocabulary_size) {
  PostProcessor frame;
  if (stage.is_null()) return frame;
  if (stage["type"].text() != "TemplateProcessing") stage["type"].refuse_unsupported("TemplateProcessing");
  int texts = 0;
  for (const Field& item : stage["single"].items()) {
    if (!item["Sequence"].is_null()) {
      if (item["Sequence"]["id"].text() != "A") item["Sequence"]["id"].refuse_value("\"A\"");
      ++texts;
      continue;
    }
    for (const Field& id : stage["special_tokens"][item["SpecialToken"]["id"].text()]["ids"].items()) {
      if (id.index() >= vocabulary_size) id.refuse_value("an id of the vocabulary");
      (texts == 0 ? frame.before : frame.after).push_back(id.index());
    }
  }
  if (texts != 1) stage["single"].refuse("must hold the text exactly once");
  return frame;
}

}  // namespace partita

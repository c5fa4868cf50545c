#include "text/tokenizer/stages.h"

#include "core/error.h"

namespace partita {
namespace {

void add_stages(const Settings& stage, const char* list, std::vector<Settings>& stages) {
  constexpr size_t kMostStages = 64;
  if (stage.is_null()) return;
  if (stage["type"].text() == "Sequence") {
    for (const Settings& inner : stage[list].items()) add_stages(inner, list, stages);
    return;
  }
  if (stages.size() == kMostStages) stage.refuse(fmt::format("it is past the limit of {} stages", kMostStages));
  stages.push_back(stage);
}

}  // namespace

std::vector<Settings> flatten_stages(const Settings& stage, const char* list) {
  std::vector<Settings> stages;
  add_stages(stage, list, stages);
  return stages;
}

void require_bounded_growth(size_t bytes_before, size_t bytes_now) {
  constexpr size_t kMostGrowth = 32;  // NFKC's is 11
  if (bytes_now <= kMostGrowth * bytes_before + 1024) return;
  throw InputError("the tokenizer's stages make a text more than {} times as long, which is the limit", kMostGrowth);
}

}  // namespace partita

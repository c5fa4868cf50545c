#include "runtime/job/job.h"

#include <algorithm>
#include <map>

#include "runtime/job/deepspeed_keys.h"
#include "runtime/job/trl_forms.h"

namespace partita {
namespace {

std::vector<Settings> flat_layers(std::vector<Settings> layers, const TrainingMethod& method) {
  for (Settings& layer : layers) layer = with_flat_keys(layer, method);
  return layers;
}

std::vector<Settings> without_key(std::vector<Settings> layers, const char* key) {
  for (Settings& layer : layers) {
    Json values = layer.values();
    values.erase(key);
    layer = {std::move(values), layer.origin()};
  }
  return layers;
}

}  // namespace

Job::Job(const std::vector<Settings>& layers, const TrainingMethod& method)
    : layers_(flat_layers(layers, method)),
      generation_layers_(method.cuts_rows ? without_key(layers_, "max_length") : layers_),
      method(method) {
  std::vector<const KeyGroup*> groups = applied_groups();
  groups.insert(groups.end(), {&fixed, &fixed_generation, &fixed_training, &fixed_dpo_and_grpo, &guarded, &idle});
  if (is_dpo(method)) groups.insert(groups.begin(), &dpo);
  if (is_grpo(method)) groups.insert(groups.begin(), &grpo);
  for (const KeyGroup* group : groups) keys_.insert(keys_.end(), group->keys().begin(), group->keys().end());

  refuse_unknown_keys();
  fixed.check();
  if (const auto labels = guarded.label_names.value();
      !labels.empty() && labels != std::vector<std::string>{"labels"}) {
    guarded.label_names.refuse("only labels is supported: rename the column");
  }
}

const Job& Job::declarations(const TrainingMethod& method) {
  static const std::map<const TrainingMethod*, Job> empty = [] {
    std::map<const TrainingMethod*, Job> jobs;
    for (const TrainingMethod* each : kTrainingMethods) jobs.try_emplace(each, std::vector<Settings>(), *each);
    return jobs;
  }();
  return empty.at(&method);
}

std::vector<const KeyGroup*> Job::applied_groups() const {
  return {&general,  &model,   &ranks,     &hosts,      &sharding,    &data,       &evaluation, &output,
          &training, &loss,    &optimizer, &monitoring, &checkpoints, &generation, &sft,        &dpo,
          &grpo,     &adapter, &chat,      &score,      &verify,      &bench,      &compare};
}

const Key* Job::find(std::string_view spelling) const {
  if (method.cuts_rows && spelling == sft.max_length.name()) return &sft.max_length;
  const auto found =
      std::ranges::find_if(keys_, [&](const Key* key) { return std::ranges::count(key->spellings(), spelling) > 0; });
  return found == keys_.end() ? nullptr : *found;
}

void Job::refuse_unknown_keys() const {
  std::vector<std::string_view> known;
  for (const Key* key : keys_) known.insert(known.end(), key->spellings().begin(), key->spellings().end());
  const auto place_of = [](std::string_view key) {
    const std::string place = place_in_deepspeed_config(key);
    return place.empty() ? place : place + " of the config that the key deepspeed names";
  };
  for (const Settings& layer : layers_) layer.require_known(known, place_of);
}

Json Job::stated() const {
  Json values = Json::object();
  for (const Settings& layer : layers_) {
    for (const auto& item : layer.values().items()) {
      if (!item.value().is_null()) values.emplace(item.key(), Json(item.value()));
    }
  }
  return values;
}

std::vector<std::string> Job::without_effect(const JobFacts& facts) const {
  const Json values = stated();
  std::vector<std::string> spellings;
  for (const auto& item : values.items()) {
    if (!find(item.key())->has_effect(facts)) spellings.push_back(item.key());
  }
  return spellings;
}

}  // namespace partita

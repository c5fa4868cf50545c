#include "runtime/session/same_job.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "comm/agreement.h"
#include "comm/rank_log.h"
#include "io/checksum.h"
#include "io/config_file.h"
#include "io/files.h"
#include "io/process.h"

namespace partita {
namespace {

constexpr int64_t kComparedWeights = int64_t{1} << 24;

// The same for a value however it was typed.
std::string canonical_text(const Json& written) {
  const Json value = plain_value(written);
  // A double could not tell large seeds apart.
  if (written.is_string() && value.is_number() && std::abs(value.get<double>()) >= 0x1p53) return written;
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  return value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

// A fact for each value, in an order that the file's does not change. Facts cross the network, so secrets are left out.
void add_values(const Json& object, const std::string& prefix, const std::string& place, Facts& facts) {
  std::map<std::string, const Json*> sorted;
  for (const auto& item : object.items()) sorted.emplace(item.key(), &item.value());
  for (const auto& [key, value] : sorted) {
    if (value->is_null() || names_secret(key) || key == "nvme_path" || key == "_name_or_path" ||
        key == "transformers_version")
      continue;
    if (value->is_object()) {
      add_values(*value, prefix + key + ".", place, facts);
    } else {
      facts.emplace_back(fmt::format("{}{}{}", prefix, key, place), canonical_text(*value));
    }
  }
}

void add_settings(const Job& job, const ModelFolder& folder, const EvalSet& set, Facts& facts) {
  if (const Setting deepspeed = job.sharding.deepspeed.setting()) {
    add_values(read_named_or_inline_config(deepspeed).values(), "", " in the DeepSpeed config", facts);
  }
  if (folder.path.empty()) return;
  add_values(folder.config.values(), "", " in the model's config.json", facts);
  if (set.settings.generation) {
    add_values(folder.generation_config(job.model).values(), "", " in the model's generation settings", facts);
  }
}

// Its other rules show in the rows' tokens.
void add_tokenizer(const Tokenizer& tokenizer, Facts& facts) {
  Checksum sum;
  for (int32_t id = 0; id < tokenizer.size(); ++id) sum.add(tokenizer.token_bytes(id));
  facts.emplace_back("the size of the tokenizer", std::to_string(tokenizer.size()));
  facts.emplace_back("the checksum of the tokenizer's vocabulary", sum.text());
}

void add_rows(const std::string& name, const RowChecksums& sums, Facts& facts) {
  facts.emplace_back(fmt::format("the number of rows in {}", name), std::to_string(sums.rows()));
  int64_t end = 0;
  for (const Checksum& sum : sums.of_runs()) {
    const int64_t first = std::exchange(end, std::min(end + sums.run_length(), sums.rows()));
    const std::string which =
        end - first == 1 ? fmt::format("row {}", end) : fmt::format("rows {} to {}", first + 1, end);
    facts.emplace_back(fmt::format("the checksum of {} of {}", which, name), sum.text());
  }
}

void add_rows(const Dataset& data, Facts& facts) {
  RowChecksums sums(std::ssize(data.examples));
  for (const Example& example : data.examples) sums.add(example);
  add_rows(data.key, sums, facts);
}

// `share` of the tensor's values, from its start, middle and end, in the file's order.
std::string sample_checksum(const WeightReader& weights, const Piece& piece, double share) {
  constexpr int64_t kRuns = 3;
  constexpr int64_t kShortestRun = 1024;
  const int64_t size = piece.stored_size();
  const auto wanted = static_cast<int64_t>(std::ceil(share * static_cast<double>(size) / kRuns));
  std::vector<float> values(std::min(size, std::max(wanted + 1, kShortestRun)));
  Checksum sum;
  for (int64_t run = 0; run < kRuns; ++run) {
    weights.read_rows({piece.name, piece.stored_shape}, (size - std::ssize(values)) * run / (kRuns - 1),
                      Tensor::dense(values.data(), DType::f32, std::ssize(values), 1));
    sum.add(values);
  }
  return sum.text();
}

void add_weights(const CheckedJob& checked, Facts& facts) {
  if (const auto* checkpoint = dynamic_cast<const ShardedCheckpoint*>(checked.weights.reader.get())) {
    add_values(checkpoint->progress(), "", " in the checkpoint", facts);
    Checksum sum;
    for (const Shard& shard : checkpoint->manifest().shards) {
      for (const std::string& each : shard.checksums) sum.add(each);
    }
    facts.emplace_back("the checksum of the checkpoint", sum.text());
    return;
  }
  std::map<std::string, const Piece*> tensors;
  int64_t total = 0;
  for (const Parameter& parameter : checked.weights.model->parameters().parameters) {
    for (const Piece& piece : parameter.pieces) {
      if (tensors.emplace(piece.name, &piece).second) total += piece.stored_size();
    }
  }
  const double share = static_cast<double>(kComparedWeights) / static_cast<double>(total);
  for (const auto& [name, piece] : tensors) {
    facts.emplace_back("the checksum of the model's tensor " + name,
                       sample_checksum(*checked.weights.reader, *piece, share));
  }
}

// Keys with any of the traits `left_out` give no fact.
Facts facts_of_keys(const Json& stated, Facts facts, unsigned left_out = kMayDiffer) {
  Json compared = Json::object();
  for (const auto& [spelling, value] : stated.items()) {
    const Key* key = Job::declarations().find(spelling);
    if (key == nullptr || !key->has(left_out)) compared[spelling] = value;
  }
  add_values(compared, "the key ", "", facts);
  return facts;
}

// Ranks of one host that open one path need not compare what it holds.
bool all_open_the_same(World& world, const std::filesystem::path& path) {
  const std::pair place{world.placement().first_local_rank, (std::filesystem::current_path() / path).string()};
  const std::vector places = world.all_gather(place);
  return std::count(places.begin(), places.end(), place) == std::ssize(places);
}

}  // namespace

void require_same_program(World& world) {
  if (world.placement().size == 1 || all_open_the_same(world, own_binary())) return;
  Checksum sum;
  sum.add(read_file(own_binary(), kAnySize));
  require_same(world, {{"the checksum of the program", sum.text()}}, "copy one build of Partita to every host");
}

void require_same_keys(World& world, const std::string& command, const Job& job) {
  require_same(world, facts_of_keys(job.stated(), {{"the command", command}}),
               "give every rank the same command and job file");
}

void require_same_call(World& world, const std::string& call, const Json& arguments) {
  require_same(world, facts_of_keys(arguments, {{"the call", call}}),
               "every rank must make the same calls, with the same arguments");
}

void require_no_call(World& world) { require_same_call(world, "left out", Json::object()); }

void require_same_rows(World& world, const Dataset& data) {
  if (world.placement().size == 1) return;
  Facts facts;
  add_rows(data, facts);
  require_same(world, facts, "give every rank all the rows, which they then share out");
}

void require_same_job(World& world, const Job& job, const CheckedJob& checked) {
  if (world.placement().size == 1) return;
  const std::filesystem::path& weights = checked.weights_path();
  // A workload has no folder: its weights follow from its keys.
  const bool compares_weights = !all_open_the_same(world, weights) && !weights.empty();
  const bool compares_tokenizer = !all_open_the_same(world, checked.folder.tokenizer_path) && checked.folder.tokenizer;
  Facts facts{{"resuming", checked.weights.resumed != nullptr ? "on" : "off"}};
  check_together(world, [&] {
    add_settings(job, checked.folder, checked.evaluation, facts);
    if (compares_tokenizer) add_tokenizer(*checked.folder.tokenizer, facts);
    add_rows(checked.training_data.key, checked.training_data.checksums, facts);
    for (const EvalSet* set : checked.evaluations()) add_rows(set->data, facts);
    if (compares_weights) add_weights(checked, facts);
  });
  require_same(world, facts, "give every host the same files");
  log_for_rank("the ranks hold the same program, keys, model and data");
}

Facts facts_of_evaluation(const Job& job, const ModelFolder& folder, const EvalSet& set) {
  Facts facts = facts_of_keys(job.stated(), {{"the prefix", set.settings.metric_prefix}}, kMayDiffer | kKeepsResults);
  add_settings(job, folder, set, facts);
  if (folder.tokenizer) add_tokenizer(*folder.tokenizer, facts);
  add_rows(set.data, facts);
  return facts;
}

}  // namespace partita

#include "runtime/report/run_report.h"

#include <algorithm>

#include "io/files.h"

namespace partita {
namespace {

// `other` has the same keys as `largest`.
void keep_largest(Json& largest, const Json& other) {
  if (largest.is_number()) largest = std::max(largest, other);
  if (!largest.is_object()) return;
  for (const auto& item : other.items()) keep_largest(largest[item.key()], item.value());
}

// The same holds for `sums`. Only whole numbers are added.
void add_counts(Json& sums, const Json& other) {
  if (sums.is_number_integer()) sums = sums.get<int64_t>() + other.get<int64_t>();
  if (!sums.is_object()) return;
  for (const auto& item : other.items()) add_counts(sums[item.key()], item.value());
}

Json describe_memory(const Footprint& footprint) {
  Json kinds = Json::object();
  for (const auto& [name, bytes] : footprint.kinds()) {
    kinds[name] = {{"device", bytes.device}, {"host", bytes.host}, {"disk", bytes.disk}};
  }
  return kinds;
}

}  // namespace

Json describe_tape(const MemoryPlan& plan) {
  const BatchLimits& limits = plan.capacity.training;
  return {{"pass_tokens", limits.source_tokens + limits.target_tokens},
          {"recomputed_blocks", plan.tape.recomputed_blocks},
          {"repeated_attentions", plan.tape.repeated_attentions},
          {"offloaded_blocks", plan.tape.offloaded_blocks}};
}

Json report_runtime(World& world, const Engine& engine, int64_t plans) {
  const EngineCounts engine_counts = engine.counts();
  const Layout& layout = engine.plan().layout;
  const Footprint& footprint = engine.plan().footprint;
  const TierBytes allocated = footprint.total();
  Json traces = Json::object();
  int64_t invalidations = 0;
  for (const auto& [mode, counts] : engine_counts.traces) {
    traces[std::string(name_of(mode))] = {
        {"recorded", counts.recorded}, {"replayed", counts.replayed}, {"invalidations", counts.invalidations}};
    invalidations += counts.invalidations;
  }

  Json report{{"ranks", world.placement().size},
              {"device", engine.device().kind()},
              {"device_name", engine.device().name()},
              {"dtype", name_of(layout.dtype)},
              {"batch_size", engine.plan().inference.sequences},
              {"parameter_bytes", layout.model_bytes},
              {"shard_bytes", layout.owned_bytes},
              {"shard_group_size", layout.group_size()},
              {"load_seconds", engine.load_seconds()},
              {"gathered_bytes", engine_counts.gathers.gathered_bytes},
              {"exchanged_bytes", engine_counts.gathers.exchanged_bytes},
              {"offloaded_host_bytes", allocated.host - footprint.evaluation.host},
              {"offloaded_disk_bytes", allocated.disk},
              {"peak_live_parameter_bytes", engine_counts.peak_live_bytes},
              {"peak_memory_bytes", engine.device().peak_memory_bytes()},
              {"memory_bytes", describe_memory(footprint)},
              {"trace_invalidations", invalidations},
              {"traces", traces},
              {"prefetch_misses", engine_counts.gathers.prefetch_misses},
              {"decoded_rows", engine_counts.decoded_rows},
              {"prefilled_tokens", engine_counts.prefilled_tokens},
              {"files_read", files_read()},
              {"plans", plans},
              {"device_allocations", engine.device().allocations()},
              {"graphs", engine_counts.graphs},
              {"graph_capture_seconds", engine_counts.capture_seconds}};
  if (engine.plan().capacity.has(PassKind::train)) report.update(describe_tape(engine.plan()));
  if (engine.plan().capacity.has(PassKind::decode)) {
    report["kv_cache_tokens"] = engine.plan().inference.cache_slots;
    report["preemptions"] = engine_counts.preemptions;
    report["decode_strategy"] = name_of(engine.plan().decoding.strategy);
    report["decode_strategy_reason"] = engine.plan().decoding.reason;
  }
  for (const Json& other : world.all_gather(report)) keep_largest(report, other);
  return report;
}

Json report_work(const EvalSet& set, const Evaluation& evaluation) {
  Json report;
  const TokenCounts tokens = count_tokens(set, evaluation);
  report["tokens"] = {{"source", tokens.source}, {"label", tokens.label}, {"generated", tokens.generated}};
  report["tokens_per_second"] =
      static_cast<double>(set.settings.generation ? tokens.generated : tokens.source + tokens.label) /
      (evaluation.seconds - evaluation.capture_seconds);
  report["truncated_sources"] = set.data.cut_sources + set.data.cut_rows;
  report["truncated_targets"] = set.data.cut_targets;
  report["skipped_rows"] = set.data.skipped_rows;
  return report;
}

void add_work(Json& work, const Json& more) {
  const auto timed_tokens = [](const Json& each) {
    const Json& tokens = each["tokens"];
    return tokens["generated"] > 0 ? tokens["generated"].get<double>()
                                   : tokens["source"].get<double>() + tokens["label"].get<double>();
  };
  const auto seconds_of = [&](const Json& each) {
    return timed_tokens(each) / each["tokens_per_second"].get<double>();
  };
  const double seconds = seconds_of(work) + seconds_of(more);
  add_counts(work, more);
  work["tokens_per_second"] = timed_tokens(work) / seconds;
}

Json report_work(const DataFacts& training_data, const TrainStep& step) {
  const TrainingTotals& totals = step.totals();
  Json report;
  report["stage"] = step.layout().stage;
  report["skipped_steps"] = totals.skipped_steps;
  report["tokens"] = {{"trained", totals.tokens}};
  report["tokens_per_second"] = totals.tokens_per_second();
  report["truncated_sources"] = training_data.cut_sources + training_data.cut_rows;
  report["truncated_targets"] = training_data.cut_targets;
  report["skipped_rows"] = training_data.skipped_rows;
  return report;
}

}  // namespace partita

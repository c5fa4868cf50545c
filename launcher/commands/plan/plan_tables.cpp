#include "launcher/commands/plan/plan_tables.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "launcher/commands/table.h"
#include "runtime/report/figures.h"

namespace partita {
namespace {

std::string as_words(std::string key) {
  std::ranges::replace(key, '_', ' ');
  return key;
}

std::string state_verdict(const Json& plan) {
  const Json& cluster = plan["cluster"];
  const bool has_gpus = cluster["device"] == "cuda";
  const int ranks = cluster["ranks"];
  const double room =
      has_gpus ? cluster["memory_gib"].get<double>()
               : cluster["host_memory_gib"].get<double>() / std::min(ranks, cluster["ranks_per_host"].get<int>());
  return fmt::format("The job {} {} {}{}, in {}. It needs {:.2f} GiB of a rank's {:.4g} GiB.\n",
                     plan["fits"] ? "fits" : "does not fit", ranks, has_gpus ? "GPU" : "CPU rank",
                     ranks == 1 ? "" : "s", value_text(plan["dtype"]), plan["peak_memory_bytes"].get<double>() / 0x1p30,
                     room);
}

TextTable tabulate_tiers(const Json& memory) {
  TextTable table{{"Memory of a rank, GiB"}};
  for (const auto& tier : memory.items()) table[0].push_back(tier.key());
  for (const auto& kind : memory["device"].items()) {
    if (std::ranges::all_of(memory, [&](const Json& tier) { return tier[kind.key()] == 0; })) continue;
    std::vector<std::string>& row = table.emplace_back(1, as_words(kind.key()));
    for (const Json& tier : memory) row.push_back(fmt::format("{:.2f}", tier[kind.key()].get<double>() / 0x1p30));
  }
  return table;
}

TextTable tabulate_times(const Json& plan) {
  TextTable table{{"Simulated", "time", "computing", "tokens/s", "traffic of a rank"}};
  for (const auto& [name, step] : plan["simulated"].items()) {
    double traffic = 0;
    for (const char* key : {"gathered_bytes", "reduced_bytes", "exchanged_bytes"}) traffic += step[key].get<double>();
    table.push_back({as_words(name), duration_text(step["ms"].get<double>() / 1e3),
                     duration_text(step["compute_ms"].get<double>() / 1e3),
                     fmt::format("{:.0f}", step["tokens_per_second"].get<double>()), size_text(traffic)});
  }
  if (plan.contains("training_hours")) {
    table.push_back({fmt::format("all {} training steps", value_text(plan["training_steps"])),
                     duration_text(3600 * plan["training_hours"].get<double>())});
  }
  return table;
}

}  // namespace

std::string tabulate_plan(const Json& plan) {
  std::string text = state_verdict(plan) + "\n" + lay_out_table(tabulate_tiers(plan["memory"]));
  if (plan.contains("simulated")) text += "\n" + lay_out_table(tabulate_times(plan));
  TextTable choices;
  for (const char* key :
       {"parameter_bytes", "trainable_parameters", "shard_group_size", "pass_tokens", "recomputed_blocks",
        "offloaded_blocks", "batch_size", "kv_cache_tokens", "decode_strategy"}) {
    if (plan.contains(key)) choices.push_back({key, field_text(key, plan[key])});
  }
  text += "\n" + lay_out_table(choices);
  for (const Json& change : plan.value("changes_that_fit", Json::array()))
    text += fmt::format("\nIt fits with {}", fmt::join(change.get<std::vector<std::string>>(), ", "));
  return text.ends_with('\n') ? text : text + "\n";
}

}  // namespace partita

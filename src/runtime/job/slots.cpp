#include "runtime/job/slots.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <set>

#include "core/error.h"
#include "io/process.h"

namespace partita {
namespace {

constexpr int kMostRanks = 1024;

// DeepSpeed's HOST[:SLOT,...], where a host alone means all of its `count` slots. Slots must be under `limit`.
std::set<int> slots_in(const Setting& filter, int count, int limit) {
  const std::string text = *filter.text();
  const size_t colon = text.find(':');
  const std::string host = text.substr(0, colon);
  if (text.find('@') != std::string::npos || (host != "localhost" && host != "127.0.0.1" && host != host_name())) {
    filter.refuse("it must be localhost with its slots, as localhost:0,2; start ranks on other hosts with mpirun");
  }
  std::set<int> slots;
  if (colon == std::string::npos) {
    for (int slot = 0; slot < count; ++slot) slots.insert(slot);
    return slots;
  }
  for (const std::string_view word : split_words(std::string_view(text).substr(colon + 1))) {
    int slot = -1;
    if (std::from_chars(word.begin(), word.end(), slot).ptr != word.end() || slot < 0 || slot >= limit) {
      filter.refuse(fmt::format("this host's slots are 0 to {}", limit - 1));
    }
    slots.insert(slot);
  }
  return slots;
}

int usable_gpus(const LayeredSettings& job, const std::function<GpuCount()>& count_gpus) {
  const std::string_view device = job["device"].choice({"auto", "cpu", "cuda"}).value_or("auto");
  const Setting use_cpu = job.any_of({"use_cpu", "no_cuda"});
  if (use_cpu.flag().value_or(false) && device == "cuda") use_cpu.refuse("device is cuda; keep one");
  if (use_cpu.flag().value_or(false) || device == "cpu") return 0;
  const GpuCount gpus = count_gpus();
  if (device == "cuda" && gpus.usable == 0) job["device"].refuse(gpus.why_none + "; use cpu or auto");
  return gpus.usable;
}

}  // namespace

Slots read_slots(const LayeredSettings& job, const std::function<GpuCount()>& count_gpus) {
  const int gpus = usable_gpus(job, count_gpus);
  const Setting include = job["include"];
  const Setting exclude = job["exclude"];
  const Setting ranks = job.any_of({"num_ranks", "num_gpus"});
  if (include && exclude) include.refuse("exclude is set too; keep one");

  // The CPU has one slot unless more are named.
  const int count = std::max(gpus, 1);
  const int limit = gpus > 0 ? gpus : kMostRanks;
  std::vector<int> chosen(count);
  std::iota(chosen.begin(), chosen.end(), 0);
  if (include) {
    const std::set<int> included = slots_in(include, count, limit);
    chosen.assign(included.begin(), included.end());
  } else if (exclude) {
    std::erase_if(chosen, [excluded = slots_in(exclude, count, limit)](int slot) { return excluded.contains(slot); });
  }
  if (chosen.empty()) (include ? include : exclude).refuse("that leaves no slot to run on");

  const auto stated = ranks.integer(1, kMostRanks);
  if (include && stated && *stated != std::ssize(chosen)) {
    ranks.refuse(fmt::format("include names {} slots; keep one of the two", chosen.size()));
  }
  return {gpus > 0 ? chosen : std::vector<int>(), static_cast<int>(stated.value_or(std::ssize(chosen))),
          stated.has_value()};
}

}  // namespace partita

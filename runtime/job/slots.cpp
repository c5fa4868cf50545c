#include "runtime/job/slots.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/error.h"
#include "core/host_limits.h"
#include "io/process.h"

namespace partita {
namespace {

// include or exclude: DeepSpeed's HOST[:SLOT,...][@HOST[:SLOT,...]]...
class SlotFilter {
 public:
  struct Entry {
    std::string host;
    std::set<int> slots;  // empty for all
  };

  explicit SlotFilter(const RankKeys& keys)
      : includes_(is_set(keys.include)), key_(includes_ ? keys.include : keys.exclude) {
    if (includes_ && is_set(keys.exclude)) key_.refuse("exclude is set too; keep one");
    if (!is_set(key_)) return;
    const std::string text = key_.value();
    for (size_t start = 0; start < text.size();) {
      const size_t end = std::min(text.find('@', start), text.size());
      entries_.push_back(parse_entry(std::string_view(text).substr(start, end - start)));
      start = end + 1;
    }
  }

  bool includes() const { return includes_; }
  const std::vector<Entry>& entries() const { return entries_; }
  const Key& key() const { return key_; }

  // What is left of the `count` slots of the host that `is_named` knows. A slot that is named must be under `limit`.
  std::vector<int> apply(const std::function<bool(const std::string&)>& is_named, int count, int limit) const {
    std::vector<int> all = first_slots(count);
    std::set<int> named;
    for (const Entry& entry : entries_) {
      if (!is_named(entry.host)) continue;
      if (entry.slots.empty()) named.insert(all.begin(), all.end());
      named.insert(entry.slots.begin(), entry.slots.end());
      if (named.empty() || *named.rbegin() < limit) continue;
      key_.refuse(limit == 0 ? entry.host + " has no slots"
                             : fmt::format("the slots of {} are 0 to {}", entry.host, limit - 1));
    }
    if (includes_) return {named.begin(), named.end()};
    std::erase_if(all, [&](int slot) { return named.contains(slot); });
    return all;
  }

 private:
  // Empty text is DeepSpeed's default.
  static bool is_set(const TextKey& key) { return !split_words(key.stated().value_or("")).empty(); }

  Entry parse_entry(std::string_view text) const {
    const auto refuse = [&] { key_.refuse("it must be written as worker-0@worker-1:0,2, or as localhost:0,2"); };
    const size_t colon = text.find(':');
    const std::vector<std::string_view> names = split_words(text.substr(0, colon));
    if (names.size() != 1) refuse();
    Entry entry{std::string(names.front())};
    if (colon == std::string_view::npos) return entry;
    for (const std::string_view word : split_words(text.substr(colon + 1))) {
      int slot = -1;
      if (std::from_chars(word.begin(), word.end(), slot).ptr != word.end() || slot < 0) refuse();
      entry.slots.insert(slot);
    }
    if (entry.slots.empty()) refuse();
    return entry;
  }

  bool includes_;
  const TextKey& key_;
  std::vector<Entry> entries_;
};

int usable_gpus(const RankKeys& keys, const std::function<GpuCount()>& count_gpus) {
  const std::string_view device = keys.device.value();
  if (keys.use_cpu.value() && device == "cuda") keys.use_cpu.refuse("device is cuda; keep one");
  if (keys.use_cpu.value() || device == "cpu") return 0;
  const GpuCount gpus = count_gpus();
  if (device == "cuda" && gpus.usable == 0) keys.device.refuse(gpus.why_none + "; use cpu or auto");
  return gpus.usable;
}

void require_listed(const SlotFilter& filter, const std::vector<Host>& hosts, const std::string& path) {
  for (const SlotFilter::Entry& entry : filter.entries()) {
    if (std::any_of(hosts.begin(), hosts.end(), [&](const Host& host) { return host.is_named(entry.host); })) continue;
    filter.key().refuse(fmt::format("{} has no host {}; spell it as that file does", path, quote(entry.host)));
  }
}

}  // namespace

bool names_this_host(std::string_view name) {
  const std::string own = host_name();
  const Host host{std::string(name)};
  return host.is_named("localhost") || host.is_named("127.0.0.1") || host.is_named(own) ||
         host.is_named(own.substr(0, own.find('.')));
}

Slots read_slots(const RankKeys& keys, const std::function<GpuCount()>& count_gpus, bool ranks_are_started) {
  const int gpus = usable_gpus(keys, count_gpus);
  const SlotFilter filter(keys);
  for (const SlotFilter::Entry& entry : filter.entries()) {
    if (ranks_are_started || names_this_host(entry.host)) continue;
    filter.key().refuse(fmt::format("{} is not this host; pass a hostfile, or write localhost:0,2", quote(entry.host)));
  }

  // The CPU has one slot unless more are named.
  const std::vector<int> chosen = filter.apply(names_this_host, std::max(gpus, 1), gpus > 0 ? gpus : kMostRanksOnAHost);
  if (chosen.empty()) filter.key().refuse(fmt::format("that leaves no slot to run on at {}", host_name()));

  const auto stated = keys.num_ranks.stated_up_to(kMostRanksOnAHost);
  if (filter.includes() && stated && *stated != std::ssize(chosen)) {
    keys.num_ranks.refuse(fmt::format("include names {} slots; keep one of the two", chosen.size()));
  }
  return {gpus > 0 ? chosen : std::vector<int>(), static_cast<int>(stated.value_or(std::ssize(chosen))),
          stated.has_value()};
}

std::vector<Host> choose_hosts(const Job& job) {
  const IntegerKey& nodes = job.hosts.num_nodes;
  const auto stated_nodes = nodes.stated();
  const std::string path = job.hosts.hostfile.stated().value_or("");
  // The ways in which DeepSpeed scripts say that there is none.
  if (path.empty() || path == "/dev/null") {
    if (stated_nodes > 1) nodes.refuse("there is no hostfile; pass one, or run this command under srun or mpirun");
    return {};
  }

  std::vector<Host> hosts = read_hostfile(path);
  const SlotFilter filter(job.ranks);
  const IntegerKey& ranks = job.ranks.num_ranks;
  if (!filter.entries().empty() && (nodes || ranks)) {
    (nodes ? nodes : ranks).refuse(fmt::format("{} is set too; keep one", filter.key().name()));
  }
  require_listed(filter, hosts, path);
  for (Host& host : hosts) {
    const auto count = static_cast<int>(host.slots.size());
    host.slots = filter.apply([&](const std::string& name) { return host.is_named(name); }, count, count);
  }
  std::erase_if(hosts, [](const Host& host) { return host.slots.empty(); });
  if (hosts.empty()) {
    (filter.entries().empty() ? job.hosts.hostfile : filter.key()).refuse("that leaves no slot to run on");
  }
  if (stated_nodes > std::ssize(hosts)) nodes.refuse(fmt::format("{} has only {} with slots", path, hosts.size()));
  hosts.resize(stated_nodes.value_or(hosts.size()));
  if (const auto stated = ranks.stated_up_to(kMostRanksOnAHost)) {
    for (Host& host : hosts) host.slots = first_slots(static_cast<int>(*stated));
  }
  return hosts;
}

Slots read_given_slot(const RankKeys& keys, const std::function<GpuCount()>& count_gpus, int slot) {
  const int gpus = usable_gpus(keys, count_gpus);
  if (gpus == 0) return {};
  if (const SlotFilter filter(keys); slot >= gpus && !filter.entries().empty()) {
    filter.key().refuse(fmt::format("that leaves slot {} of {}, whose GPUs are 0 to {}", slot, host_name(), gpus - 1));
  }
  return {{slot % gpus}};
}

}  // namespace partita

#include "comm/agreement.h"

#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <fstream>
#include <random>

#include "core/host_limits.h"
#include "core/printable.h"

namespace partita {
namespace {

std::string value_of(const Facts& facts, const std::string& subject) {
  const auto found = std::find_if(facts.begin(), facts.end(), [&](const auto& fact) { return fact.first == subject; });
  return found == facts.end() ? "not set" : found->second;
}

std::string first_difference(const Facts& ours, const Facts& theirs) {
  for (const Facts* facts : {&ours, &theirs}) {
    for (const auto& fact : *facts) {
      const std::string one = value_of(ours, fact.first);
      const std::string other = value_of(theirs, fact.first);
      if (one != other) return fmt::format("{} is {:.200}, not {:.200}", fact.first, other, one);
    }
  }
  return "a secret differs";
}

}  // namespace

void check_together(World& world, const std::function<void()>& check) {
  std::string objection;
  try {
    check();
  } catch (const InputError& error) {
    objection = error.what();
  } catch (const std::filesystem::filesystem_error& error) {
    objection = fmt::format("cannot use {}: {}", error.path1().string(), error.code().message());
  }
  const std::vector<std::string> all = world.all_gather(objection);
  const auto first = std::find_if(all.begin(), all.end(), [](const std::string& each) { return !each.empty(); });
  if (first == all.end()) return;
  if (!world.placement().spans_hosts() || std::count(all.begin(), all.end(), *first) == std::ssize(all)) {
    throw Refusal("{}", *first);
  }
  throw Refusal("{}: {}", world.all_gather(name_rank(world.placement()))[first - all.begin()], *first);
}

void require_same(World& world, Facts facts, std::string_view remedy) {
  const std::string packed = pack(facts);
  const std::vector<uint64_t> sums = world.all_gather<uint64_t>(XXH3_64bits(packed.data(), packed.size()));
  const auto other = std::ranges::find_if(sums, [&](uint64_t sum) { return sum != sums.front(); }) - sums.begin();
  if (other == std::ssize(sums)) return;

  if (!world.is_root() && world.placement().rank != other) facts.clear();
  for (auto& fact : facts) fact = {mask_secrets(fact.first), mask_secrets(fact.second)};
  const std::vector<std::string> hosts = world.all_gather(host_name());
  const std::vector<Facts> lists = world.all_gather(std::move(facts));
  throw Refusal("rank {} on {} differs from rank 0 on {}: {}; {}", other, hosts[other], hosts.front(),
                first_difference(lists.front(), lists[other]), remedy);
}

bool sees_roots_folder(World& world, const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  // No host has looked this name up before, so none remembers it as absent.
  const fs::path probe = folder / world.broadcast(fmt::format(".partita-probe-{:x}", std::random_device()()));
  if (world.is_root()) std::ofstream(probe).close();
  world.barrier();

  // NFS may remember the folder itself as absent, until asked to make it.
  std::error_code ignored;
  const bool is_new = fs::create_directory(folder, ignored);
  const bool is_shared = fs::exists(probe, ignored);
  world.barrier();
  if (world.is_root()) fs::remove(probe, ignored);
  if (is_new && !is_shared) fs::remove(folder, ignored);
  return is_shared;
}

void require_shared_folder(World& world, const std::filesystem::path& folder) {
  if (world.placement().size == 1) return;
  const bool is_shared = sees_roots_folder(world, folder);
  const std::vector<std::string> failures =
      world.all_gather(is_shared && access(folder.c_str(), W_OK) == 0
                           ? ""
                           : fmt::format("rank {} on {} {} rank 0's output_dir {}", world.placement().rank, host_name(),
                                         is_shared ? "cannot write in" : "does not see", folder.string()));
  for (const std::string& failure : failures) {
    if (failure.empty()) continue;
    throw Refusal("{}; every rank saves its own rows there, so train into a folder that all hosts share", failure);
  }
}

}  // namespace partita

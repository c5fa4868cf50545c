#include "session/agreement.h"

#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <fstream>
#include <random>

#include "io/process.h"
#include "io/secrets.h"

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

void require_same(World& world, const Facts& facts, std::string_view remedy) {
  const auto pack = [](const Json& all) {
    return all.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
  };
  const std::string packed = pack(facts);
  const std::vector<std::string> sums = world.all_gather(std::to_string(XXH3_64bits(packed.data(), packed.size())));
  const auto differs = [&](const std::string& sum) { return sum != sums.front(); };
  const auto other = std::find_if(sums.begin(), sums.end(), differs) - sums.begin();
  if (other == std::ssize(sums)) return;

  const std::vector<std::string> hosts = world.all_gather(host_name());
  const std::vector<std::string> lists =
      world.all_gather(world.is_root() || world.placement().rank == other ? pack(without_secrets(facts)) : "");
  throw Refusal("rank {} on {} differs from rank 0 on {}: {}; {}", other, hosts[other], hosts.front(),
                first_difference(Json::parse(lists.front()).get<Facts>(), Json::parse(lists[other]).get<Facts>()),
                remedy);
}

// CBOR, since JSON text has no infinity.
Json from_root(World& world, const Json& value) {
  std::string packed;
  if (world.is_root()) Json::to_cbor(value, packed);
  return Json::from_cbor(world.all_gather(packed).front());
}

void require_shared_folder(World& world, const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  if (world.placement().size == 1) return;
  // No host has looked this name up before, so none remembers it as absent.
  const fs::path probe = folder / world.all_gather(fmt::format(".partita-probe-{:x}", std::random_device()())).front();
  if (world.is_root()) std::ofstream(probe).close();
  world.barrier();

  // NFS may remember the folder itself as absent, until asked to make it.
  std::error_code ignored;
  const bool is_new = fs::create_directory(folder, ignored);
  const bool is_shared = fs::exists(probe, ignored);
  const std::vector<std::string> failures =
      world.all_gather(is_shared && access(folder.c_str(), W_OK) == 0
                           ? ""
                           : fmt::format("rank {} on {} {} rank 0's output_dir {}", world.placement().rank, host_name(),
                                         is_shared ? "cannot write in" : "does not see", folder.string()));
  if (world.is_root()) fs::remove(probe, ignored);
  if (is_new && !is_shared) fs::remove(folder, ignored);
  for (const std::string& failure : failures) {
    if (failure.empty()) continue;
    throw Refusal("{}; every rank saves its own rows there, so train into a folder that all hosts share", failure);
  }
}

}  // namespace partita

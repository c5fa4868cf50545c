#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "comm/world.h"

// Checks whose outcome all ranks share, so that they go on or stop together. Each is collective, and throws a Refusal.
namespace partita {

// Runs `check`, which must use no collective. If it throws InputError on any rank, every rank throws the first such
// message. Across hosts, a message that not all ranks share names its rank.
void check_together(World& world, const std::function<void()>& check);

// The same for a check that returns what it has read.
template <typename Read>
auto read_together(World& world, Read read) {
  std::optional<decltype(read())> result;
  check_together(world, [&] { result.emplace(read()); });
  return std::move(result).value();
}

// What the ranks must agree on, as names with their values. The one that best explains a difference comes first.
using Facts = std::vector<std::pair<std::string, std::string>>;

// Refuses ranks whose facts differ. The message names the first rank whose facts are not rank 0's, the first fact that
// differs, and `remedy`. Ranks that agree exchange only a checksum.
void require_same(World& world, Facts facts, std::string_view remedy);

// Whether this rank finds, in its `folder`, a file that rank 0 writes in its own. It throws nothing.
bool sees_roots_folder(World& world, const std::filesystem::path& folder);
// Every rank must see the `folder` that rank 0 has made, and be able to write in it.
void require_shared_folder(World& world, const std::filesystem::path& folder);

}  // namespace partita

#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "comm/world.h"
#include "io/json.h"

// Keeps the ranks to the same values. All are collective, and the checks throw a Refusal.
namespace partita {

// Each subject with its value, the most telling first.
using Facts = std::vector<std::pair<std::string, std::string>>;

// Names the first rank whose facts are not rank 0's, and the first fact that differs. Ranks that agree exchange only a
// checksum.
void require_same(World& world, const Facts& facts, std::string_view remedy);

// Rank 0's value, on every rank.
Json from_root(World& world, const Json& value);

// Every rank must see the `folder` that rank 0 has made, and be able to write in it.
void require_shared_folder(World& world, const std::filesystem::path& folder);

}  // namespace partita

#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "comm/world.h"

// Checks, before any work, that the ranks were given the same job. All are collective, and throw a Refusal.
namespace partita {

// Each subject with its value, the most telling first.
using Facts = std::vector<std::pair<std::string, std::string>>;

// Names the first rank whose facts are not rank 0's, and the first fact that differs. Ranks that agree exchange only a
// checksum.
void require_same(World& world, const Facts& facts, std::string_view remedy);

// Every rank must see the `folder` that rank 0 has made, and be able to write in it.
void require_shared_folder(World& world, const std::filesystem::path& folder);

}  // namespace partita

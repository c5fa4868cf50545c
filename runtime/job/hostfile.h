#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace partita {

constexpr int kMostRanksOnAHost = 1024;

struct Host {
  std::string name;        // as ssh takes it, perhaps with user@ before it
  std::vector<int> slots;  // one for each rank: its GPU among those that the host shows

  // Letter case and the user do not count.
  bool is_named(std::string_view other) const;
  std::string_view machine() const;
};

// The slots 0 to `count` - 1.
std::vector<int> first_slots(int count);

// Lines of `NAME slots=N`, in the file's order. A host may have no slots.
std::vector<Host> read_hostfile(const std::filesystem::path& path);

}  // namespace partita

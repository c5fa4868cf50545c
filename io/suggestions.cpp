#include "io/suggestions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

namespace partita {
namespace {

// Letters to drop and add, so that a name with a word left out is nearer than one with another word.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> costs(to.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : from) {
    size_t diagonal = costs[0]++;
    for (size_t i = 1; i <= to.size(); ++i) {
      const size_t substitution = diagonal + (letter == to[i - 1] ? 0 : 2);
      diagonal = costs[i];
      costs[i] = std::min({substitution, costs[i] + 1, costs[i - 1] + 1});
    }
  }
  return costs.back();
}

}  // namespace

std::string suggest(std::string_view word, const std::vector<std::string_view>& known) {
  constexpr size_t kLongestWord = 100;
  constexpr size_t kMostOffered = 3;
  std::string typed(word.substr(0, kLongestWord));
  for (char& letter : typed)
    letter = letter == '-' ? '_' : static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  const auto distance = [&](std::string_view name) { return edit_distance(typed, name); };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  if (nearest == known.end()) return "";
  // At most one in five of the two words' letters is without its match.
  if (5 * distance(*nearest) <= typed.size() + nearest->size()) return fmt::format("; did you mean \"{}\"?", *nearest);

  std::vector<std::string_view> wholes;
  for (const std::string_view name : known) {
    const bool has_it = fmt::format("_{}_", name).find("_" + typed + "_") != std::string::npos;
    if (has_it && typed.size() > 3 && std::ranges::count(wholes, name) == 0) wholes.push_back(name);
  }
  wholes.resize(std::min(wholes.size(), kMostOffered));
  return wholes.empty() ? "" : fmt::format("; did you mean \"{}\"?", fmt::join(wholes, "\" or \""));
}

}  // namespace partita

#include "runtime/job/hostfile.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <numeric>
#include <sstream>

#include "core/error.h"
#include "io/files.h"
#include "io/settings.h"

namespace partita {
namespace {

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

// The name reaches ssh's command line, where it must not pass for an option.
bool is_host_name(std::string_view name) {
  const auto is_part = [](std::string_view part) {
    return !part.empty() && part.front() != '-' && std::all_of(part.begin(), part.end(), [](unsigned char letter) {
      return std::isalnum(letter) != 0 || letter == '-' || letter == '.' || letter == '_';
    });
  };
  const size_t at = name.find('@');
  return is_part(name.substr(0, at)) && (at == std::string_view::npos || is_part(name.substr(at + 1)));
}

// As in DeepSpeed, what follows the slots is passed over, such as Open MPI's max_slots.
Host parse_host_line(const std::string& line, const std::string& place) {
  std::string spaced = line;
  std::replace(spaced.begin(), spaced.end(), '=', ' ');
  const std::vector<std::string_view> words = split_words(spaced);
  if (words.size() < 3 || !is_host_name(words[0]) || in_lower_case(words[1]) != "slots") {
    throw InputError("{} is {}, but it must be a host's name or IPv4 address and its slots, as worker-1 slots=8", place,
                     quote(line));
  }
  if (std::count_if(words.begin() + 1, words.end(), [](auto word) { return in_lower_case(word) == "slots"; }) > 1) {
    throw InputError("{} is {}, but each host must have a line of its own", place, quote(line));
  }
  int slots = -1;
  if (std::from_chars(words[2].begin(), words[2].end(), slots).ptr != words[2].end() || slots < 0 ||
      slots > kMostRanksOnAHost) {
    throw InputError("{} is {}, but the slots must be a whole number up to {}", place, quote(line), kMostRanksOnAHost);
  }
  return {std::string(words[0]), first_slots(slots)};
}

}  // namespace

std::string_view Host::machine() const { return std::string_view(name).substr(name.find('@') + 1); }

bool Host::is_named(std::string_view other) const { return in_lower_case(machine()) == in_lower_case(other); }

std::vector<int> first_slots(int count) {
  std::vector<int> slots(count);
  std::iota(slots.begin(), slots.end(), 0);
  return slots;
}

std::vector<Host> read_hostfile(const std::filesystem::path& path) {
  std::vector<Host> hosts;
  std::map<std::string, int> lines_by_machine;
  std::istringstream lines(read_text_file(path, kUserSettings));
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string place = fmt::format("{}: line {}", path.string(), ++number);
    line = line.substr(0, line.find('#'));
    if (split_words(line).empty()) continue;
    const Host& host = hosts.emplace_back(parse_host_line(line, place));
    if (const auto [first, is_new] = lines_by_machine.emplace(in_lower_case(host.machine()), number); !is_new) {
      throw InputError("{} names {}, as line {} does; give it one line, with all its slots", place, host.name,
                       first->second);
    }
  }
  if (hosts.empty()) {
    throw InputError("the hostfile {} names no host; give each a line, as worker-1 slots=8", path.string());
  }
  return hosts;
}

}  // namespace partita

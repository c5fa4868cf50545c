#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "io/settings.h"

struct pcre2_real_code_8;

namespace partita {

// A stage's pattern: {"String": ...} or {"Regex": ...}.
class Regex {
 public:
  struct Match {
    size_t begin, end;
  };

  explicit Regex(const Settings& pattern);

  // Left to right, without overlap. `text` must be valid UTF-8.
  std::vector<Match> find_all(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace partita

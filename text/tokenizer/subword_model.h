#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace partita {

// A vocabulary, with ids 0 .. size() - 1, and the rule that cuts words into its pieces.
class SubwordModel {
 public:
  virtual ~SubwordModel() = default;

  // Appends the ids of `word`, which is valid UTF-8.
  virtual void encode(std::string_view word, std::vector<int32_t>& ids) const = 0;

  virtual int32_t size() const = 0;
  virtual std::string_view piece(int32_t id) const = 0;
  virtual std::optional<int32_t> find(std::string_view piece) const = 0;
};

}  // namespace partita

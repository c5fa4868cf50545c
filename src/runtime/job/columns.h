#pragma once

#include <optional>
#include <string>

#include "io/layered_settings.h"

namespace partita {

// Finds a row's source and target text. Columns that the job does not name are chosen from the first row.
class Columns {
 public:
  explicit Columns(const LayeredSettings& job);

  std::string source(const Settings& row);
  std::string target(const Settings& row);

 private:
  void choose_from(const Settings& row);
  std::string fill_template(const Settings& row) const;

  std::optional<std::string> source_;
  std::optional<std::string> target_;
  std::optional<std::string> template_;
  bool translates_ = false;  // the columns are inside "translation"
};

}  // namespace partita

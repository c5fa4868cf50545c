#include "runtime/report/figures.h"

#include <fmt/format.h>

namespace partita {

std::string size_text(double bytes) {
  for (const auto& [unit, name] : {std::pair{0x1p30, "GiB"}, {0x1p20, "MiB"}, {0x1p10, "KiB"}}) {
    if (bytes >= unit) return fmt::format("{:.1f} {}", bytes / unit, name);
  }
  return fmt::format("{:.0f} B", bytes);
}

std::string duration_text(double seconds) {
  for (const auto& [unit, name] : {std::pair{3600.0, "hours"}, {60.0, "min"}, {1.0, "s"}}) {
    if (seconds >= unit) return fmt::format("{:.1f} {}", seconds / unit, name);
  }
  return fmt::format("{:.1f} ms", 1e3 * seconds);
}

std::string value_text(const Json& value) {
  if (value.is_number_float()) return fmt::format("{:.6g}", value.get<double>());
  return value.is_string() ? value.get<std::string>()
                           : value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

std::string field_text(const std::string& key, const Json& value) {
  if (value.is_number() && key.ends_with("_bytes")) return size_text(value);
  if (value.is_number() && (key.ends_with("_runtime") || key.ends_with("_seconds"))) return duration_text(value);
  return value_text(value);
}

}  // namespace partita

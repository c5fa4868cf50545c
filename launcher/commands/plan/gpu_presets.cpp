#include "launcher/commands/plan/gpu_presets.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <array>

#include "io/config_file.h"

namespace partita {
namespace {

constexpr std::array kPresetKeys{"memory_gib",  "memory_gb_per_second",    "tflops",
                                 "fp32_tflops", "host_link_gb_per_second", "link_gb_per_second"};

struct GpuPreset {
  const char* name;
  std::array<double, kPresetKeys.size()> figures;
};

// From NVIDIA's data sheets, with 90% of the memory's bandwidth and about 80% of the links'. The H100 and the H200
// have the default cluster's matmul rate, against which the simulation was checked.
// clang-format off
constexpr GpuPreset kPresets[] = {
    {"h200",      {139,  4300, 798, 50,   50, 350}},
    {"h100",      {79,   3000, 798, 50,   50, 350}},
    {"a100",      {79,   1835, 312, 19.5, 25, 235}},
    {"a100-40gb", {39,   1400, 312, 19.5, 25, 235}},
    {"l40s",      {44,   778,  362, 91.6, 25, 25}},
    {"rtx4090",   {23.5, 907,  165, 82.6, 25, 25}},
    {"a10",       {22,   540,  125, 31.2, 25, 25}},
    {"l4",        {22,   270,  121, 30.3, 25, 25}},
    {"t4",        {14.5, 288,  65,  8.1,  12, 12}},
};
// clang-format on

const GpuPreset* find_preset(const std::string& name) {
  const auto* const found = std::ranges::find_if(
      kPresets, [&](const GpuPreset& preset) { return strcasecmp(preset.name, name.c_str()) == 0; });
  return found != std::end(kPresets) ? found : nullptr;
}

std::string preset_names() {
  std::vector<std::string_view> names;
  for (const GpuPreset& preset : kPresets) names.emplace_back(preset.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

Settings read_cluster_keys(const Setting& cluster) {
  const std::string text = cluster && cluster.value().is_string() ? cluster.value().get<std::string>() : "{";
  const bool is_name = text.find_first_of("{./") == std::string::npos && !std::filesystem::exists(text);
  if (is_name && find_preset(text) == nullptr)
    cluster.refuse("that is no file, and none of the GPUs " + preset_names());
  Settings stated = is_name ? Settings({{"gpu", text}}, cluster.origin()) : read_named_or_inline_config(cluster);
  const std::optional<std::string> name = stated.get<std::string>("gpu");
  if (!name) return stated;
  const GpuPreset* preset = find_preset(*name);
  if (preset == nullptr) stated["gpu"].refuse_unsupported(preset_names());
  Json keys = stated.values();
  keys.erase("gpu");
  for (size_t i = 0; i < kPresetKeys.size(); ++i) keys.emplace(kPresetKeys[i], Json(preset->figures[i]));
  return {std::move(keys), stated.origin()};
}

}  // namespace partita

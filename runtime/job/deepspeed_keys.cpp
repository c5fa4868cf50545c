#include "runtime/job/deepspeed_keys.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "io/settings.h"

namespace partita {

std::string place_in_deepspeed_config(std::string_view key) {
  std::vector<std::string_view> places;
  for (const auto& [place, keys] : {std::pair{"at the top level", kTopKeys},
                                    {"in zero_optimization", kZeroKeys},
                                    {"in fp16 or bf16", kPrecisionKeys},
                                    {"in zero_optimization.offload_param", kOffloadParamKeys},
                                    {"in zero_optimization.offload_optimizer", kOffloadOptimizerKeys},
                                    {"in aio", kAioKeys},
                                    {"in optimizer.params", kParameterKeys},
                                    {"in scheduler.params", kSchedulerKeys}}) {
    if (std::ranges::count(split_words(keys), key) > 0) places.emplace_back(place);
  }
  return fmt::format("{}", fmt::join(places, " or "));
}

}  // namespace partita

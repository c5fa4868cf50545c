#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <vector>

#include "core/error.h"
#include "io/layered_settings.h"

namespace partita {

inline LayeredSettings job_of(const std::string& json) { return LayeredSettings({{Json::parse(json), "the job"}}); }

inline void expect_refusal(const std::function<void()>& action, const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    EXPECT_THAT(action, testing::ThrowsMessage<InputError>(testing::HasSubstr(word)));
  }
}

}  // namespace partita

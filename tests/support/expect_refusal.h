#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <vector>

#include "core/error.h"
#include "runtime/job/job.h"

namespace partita {

inline Job job_of(const std::string& json) { return Job({Settings(Json::parse(json), "the job")}); }

inline void expect_refusal(const std::function<void()>& action, const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    EXPECT_THAT(action, testing::ThrowsMessage<InputError>(testing::HasSubstr(word)));
  }
}

}  // namespace partita

#pragma once

#include <optional>

#include "comm/world.h"
#include "io/layered_settings.h"
#include "runtime/workload.h"

// What each rank does for a command. Input is refused with a Refusal, before any weight is read.
namespace partita {

struct Invocation {
  World& world;
  const LayeredSettings& job;
  std::optional<int> gpu;
};

void run_evaluate(const Invocation& call);

// Times the job's evaluation, on the workload's model and rows if there is one.
void run_bench(const Invocation& call, const std::string& name, const std::optional<Workload>& workload);

}  // namespace partita

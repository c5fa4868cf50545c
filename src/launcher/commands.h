#pragma once

#include <optional>

#include "comm/world.h"
#include "io/layered_settings.h"
#include "runtime/workload.h"

// What each rank does for a command, which returns its exit status. Input is refused with a Refusal, before any
// weight is read.
namespace partita {

struct Invocation {
  World& world;
  const LayeredSettings& job;
  std::optional<int> gpu;
  std::string subject;  // the job file or workload, if any
  std::optional<Workload> workload;
};

int run_evaluate(const Invocation& call);
int run_generate(const Invocation& call);
int run_train(const Invocation& call);
int run_score(const Invocation& call);
int run_verify(const Invocation& call);
// Times the job's evaluation or training step, on the workload's model and rows if there is one.
int run_bench(const Invocation& call);

}  // namespace partita

#pragma once

#include <optional>

#include "comm/world.h"
#include "launcher/commands/bench/workload.h"
#include "runtime/job/job.h"

// What each rank does for a command, which returns its exit status. Input is refused with a Refusal, before any
// weight is read.
namespace partita {

struct Invocation {
  World& world;
  const Job& job;
  std::optional<int> gpu;
  std::string subject;  // the job file, workload, checkpoint or base run, if any
  std::optional<Workload> workload;
  std::string target;  // the folder to export to, or the run to compare with the base
};

int run_evaluate(const Invocation& call);
int run_generate(const Invocation& call);
// Rank 0 reads the user's turns from standard input.
int run_chat(const Invocation& call);
int run_train(const Invocation& call);
// Whichever of do_train, do_eval and do_predict are set.
int run_chosen_actions(const Invocation& call);
// The subject may be an output folder, for its latest checkpoint. False for bf16 or fp16 means fp32.
int run_export(const Invocation& call);
// For the cluster that the job describes, and not for this machine.
int run_plan(const Invocation& call);
int run_score(const Invocation& call);
int run_verify(const Invocation& call);
// Times the job's evaluation or training step, on the workload's model and rows if there is one.
int run_bench(const Invocation& call);
int run_compare(const Invocation& call);
// Checks and measures the hosts. The status is 1 if it finds a problem.
int run_doctor(const Invocation& call);

}  // namespace partita

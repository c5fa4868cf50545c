#pragma once

#include <mutex>
#include <optional>

#include "core/progress.h"
#include "partita/trainer.h"
#include "runtime/training/train_step.h"

// The ranks that all of a program's Trainers share.
namespace partita {

// The first call joins them, and they part when the process ends.
World& program_world();

std::recursive_mutex& library_mutex();

// A lone process in a notebook, or in the foreground of a terminal. Its user may be at a debugger, and can interrupt
// it.
bool is_attended();

// Runs one call of the library under the time-out, and lets out only exceptions that leave the ranks in step.
template <typename Work>
auto guarded(Work work) {
  const std::lock_guard lock(library_mutex());
  std::optional<Activity> activity;
  if (!is_attended()) activity.emplace();
  try {
    return work();
  } catch (const Refusal& refusal) {
    throw BadInput(refusal.what());
  } catch (const Divergence& divergence) {
    throw Diverged(divergence.what());
  } catch (const InputError& error) {
    if (program_world().placement().size > 1) program_world().abort(error.what());
    throw BadInput(error.what());
  } catch (const std::exception& error) {
    if (program_world().placement().size > 1) program_world().abort(error.what());
    throw;
  }
}

// The same for a call that one rank may make alone. If that is refused, the others go on.
template <typename Work>
auto guarded_alone(Work work) {
  const std::lock_guard lock(library_mutex());
  try {
    return work();
  } catch (const InputError& error) {
    throw BadInput(error.what());
  }
}

}  // namespace partita

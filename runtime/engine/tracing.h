#pragma once

#include "model/model.h"
#include "partition/trace.h"
#include "runtime/engine/capacity.h"

namespace partita {

// A segment for each pass, in order. It runs the model's real code on an empty batch, and notes the units that it
// leases.
Schedule record_schedule(const Model& model, const std::set<PassKind>& passes);

}  // namespace partita

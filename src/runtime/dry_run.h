#pragma once

#include <vector>

#include "model/model.h"
#include "partition/trace.h"

// What the model's code does with its units, learnt by running it on an empty batch.
namespace partita {

// What a batch goes through. Generation and the loss share one encoder pass; without an encoder, `encode` reads the
// prompts. `train` is forward and backward over a micro-batch.
enum class Phase { encode, step, score, train };

std::string_view name_of(Phase phase);

Schedule record_schedule(const Model& model, const std::vector<Phase>& phases);

}  // namespace partita

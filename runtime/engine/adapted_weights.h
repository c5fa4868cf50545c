#pragma once

#include "runtime/engine/model_weights.h"

namespace partita {

// `base` with the folder's adapter, whose weights are `resumed`'s, or its own files', or else new ones from `seed`. If
// the base has no values, no file is read. It may throw InputError.
ModelWeights add_adapter(ModelWeights base, const ModelFolder& folder, uint64_t seed,
                         std::unique_ptr<ShardedCheckpoint> resumed = nullptr);

}  // namespace partita

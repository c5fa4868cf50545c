#pragma once

#include "comm/world.h"
#include "runtime/engine/model_weights.h"

namespace partita {

// `base` with the folder's adapter, whose weights are `resumed`'s, or its own files', or else new ones from `seed`. If
// the base has no values, no file is read. It may throw InputError.
ModelWeights add_adapter(ModelWeights base, const ModelFolder& folder, uint64_t seed,
                         std::unique_ptr<ShardedCheckpoint> resumed = nullptr);

// Collective. Refuses a base that differs in any value from that of the adapter's checkpoint. It reads the whole base,
// and so only if that checkpoint has a digest, or a new one `is_saved`.
void check_base(World& world, const ModelFolder& folder, bool is_saved, ModelWeights& weights);

}  // namespace partita

#pragma once

#include <filesystem>

#include "comm/world.h"
#include "io/layered_settings.h"

namespace partita {

// `partita export CHECKPOINT DIR`, which returns the exit status. `checkpoint` may be an output folder, for its
// latest. Collective, though rank 0 does the work. The job may hold bf16 or fp16; false for either means fp32.
int export_checkpoint(World& world, const LayeredSettings& job, const std::filesystem::path& checkpoint,
                      const std::filesystem::path& folder);

}  // namespace partita

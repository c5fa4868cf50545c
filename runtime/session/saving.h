#pragma once

#include "runtime/report/checkpoint_saver.h"
#include "runtime/session/session.h"

// Saving a session's model as it is now, trained or not. Both are collective.
namespace partita {

// It keeps at most `total_limit` checkpoints in `folder`.
std::unique_ptr<CheckpointSaver> make_saver(Session& session, OutputFolder& folder, std::optional<int64_t> total_limit);

// Into output_dir, unless a `path` is given. No checkpoint may be under way.
void save_model(Session& session, const std::optional<std::filesystem::path>& path);

}  // namespace partita

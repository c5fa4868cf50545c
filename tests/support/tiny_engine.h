#pragma once

#include "runtime/engine/engine.h"
#include "tests/support/tiny_models.h"

namespace partita {

// A tiny model, loaded on one CPU rank with room for `capacity`.
struct TinyEngine {
  TinyEngine(ModelSpec spec, EngineSettings engine_settings, const Capacity& capacity)
      : weights(seeded_weights(std::move(spec))),
        settings(std::move(engine_settings)),
        planner(*weights.model, settings, {}, least_share_of_memory(*world, backend)) {
    backend.disks.emplace();
    engine.emplace(backend, *weights.model, *weights.reader, planner.plan(capacity));
  }

  std::unique_ptr<World> world = make_solo_world();
  Backend backend = open_backend(*world, /*gpu=*/std::nullopt, /*trains=*/true);
  ModelWeights weights;
  EngineSettings settings;
  MemoryPlanner planner;
  std::optional<Engine> engine;
};

}  // namespace partita

partita_library(partition
  SOURCES decode_choice.cpp executor.cpp gradient_pager.cpp gradients.cpp in_place.cpp layout.cpp mover.cpp
          optimizer.cpp pinning.cpp planner.cpp row_loader.cpp shard_store.cpp shelf.cpp staged_adam.cpp trace.cpp
  PUBLIC partita_comm partita_kernels)

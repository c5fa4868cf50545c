partita_library(partition
  SOURCES executor.cpp gradients.cpp layout.cpp optimizer.cpp pinning.cpp planner.cpp row_loader.cpp shard_store.cpp
          trace.cpp
  PUBLIC partita_comm partita_kernels)

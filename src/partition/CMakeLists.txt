partita_library(partition
  SOURCES executor.cpp layout.cpp pinning.cpp planner.cpp shard_store.cpp trace.cpp
  PUBLIC partita_comm partita_kernels)

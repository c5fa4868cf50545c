partita_library(launcher
  SOURCES bench.cpp command_line.cpp console.cpp evaluate.cpp export.cpp score.cpp spawn.cpp stop_signals.cpp
          train.cpp verify.cpp
  PUBLIC partita_runtime)

add_executable(partita main.cpp)
target_compile_definitions(partita PRIVATE PARTITA_VERSION="${PROJECT_VERSION}")
target_link_libraries(partita PRIVATE partita_launcher partita_comm_mpi partita_kernels_cuda)

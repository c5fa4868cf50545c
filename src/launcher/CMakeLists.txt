partita_library(launcher
  SOURCES bench.cpp command_line.cpp compare.cpp console.cpp evaluate.cpp export.cpp plan.cpp score.cpp spawn.cpp
          stop_signals.cpp train.cpp verify.cpp
          agreement.cpp core_binding.cpp launch.cpp origin.cpp remote_environment.cpp same_job.cpp ssh_check.cpp
  PUBLIC partita_runtime
  PRIVATE partita_comm_mpi PkgConfig::HWLOC PkgConfig::XXHASH)

add_executable(partita main.cpp)
target_compile_definitions(partita PRIVATE PARTITA_VERSION="${PROJECT_VERSION}")
target_link_libraries(partita PRIVATE partita_launcher partita_comm_mpi partita_kernels_cuda)

partita_library(launcher
  SOURCES bench.cpp command_line.cpp compare.cpp console.cpp export.cpp help.cpp launch.cpp plan.cpp
          remote_environment.cpp score.cpp spawn.cpp ssh_check.cpp stages.cpp stop_signals.cpp supervision.cpp
          user_program.cpp verify.cpp withheld_secrets.cpp
  PUBLIC partita_session
  PRIVATE partita_comm_mpi partita_kernels_cuda)

add_executable(partita main.cpp)
target_compile_definitions(partita PRIVATE PARTITA_VERSION="${PROJECT_VERSION}")
target_link_libraries(partita PRIVATE partita_launcher)

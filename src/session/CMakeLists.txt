partita_library(session
  SOURCES agreement.cpp core_binding.cpp folders.cpp job_description.cpp notices.cpp origin.cpp progress.cpp
          resident_model.cpp resolved_keys.cpp run_identity.cpp run_output.cpp same_job.cpp session.cpp
          unfinished_work.cpp
  PUBLIC partita_report partita_runtime
  PRIVATE partita_comm_mpi partita_kernels_cuda PkgConfig::HWLOC PkgConfig::XXHASH)
target_compile_definitions(partita_session PRIVATE PARTITA_VERSION="${PROJECT_VERSION}")

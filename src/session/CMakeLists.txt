partita_library(session
  SOURCES agreement.cpp core_binding.cpp folders.cpp notices.cpp origin.cpp progress.cpp resident_model.cpp
          run_output.cpp same_job.cpp session.cpp unfinished_work.cpp
  PUBLIC partita_report partita_runtime
  PRIVATE partita_comm_mpi partita_kernels_cuda PkgConfig::HWLOC PkgConfig::XXHASH)

partita_folder(USES core SUBFOLDERS simulated PRIVATE PkgConfig::XXHASH)
partita_sources(sources mpi)
partita_library(comm_mpi SOURCES ${sources} PUBLIC partita_comm PRIVATE MPI::MPI_CXX)

if(PARTITA_HAS_CUDA)
  partita_library(comm_nccl SOURCES nccl/nccl_collectives.cpp nccl/stream_marks.cpp
    PUBLIC partita_comm PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
  target_include_directories(partita_comm_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
else()
  partita_library(comm_nccl SOURCES nccl/absent.cpp PUBLIC partita_comm)
endif()

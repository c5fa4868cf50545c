partita_library(comm
  SOURCES device_waits.cpp launcher_line.cpp processor_use.cpp rank_log.cpp waiting.cpp watchdog.cpp world.cpp
          simulated/simulated_link.cpp
  PUBLIC partita_core)
partita_library(comm_mpi SOURCES mpi/courier.cpp mpi/mpi_collectives.cpp mpi/mpi_world.cpp mpi/requests.cpp
  PUBLIC partita_comm PRIVATE MPI::MPI_CXX)

if(PARTITA_HAS_CUDA)
  partita_library(comm_nccl SOURCES nccl/nccl_collectives.cpp nccl/stream_marks.cpp
    PUBLIC partita_comm PRIVATE CUDA::cudart_static ${NCCL_LIBRARY} ${CMAKE_DL_LIBS})
  target_include_directories(partita_comm_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
else()
  partita_library(comm_nccl SOURCES nccl/absent.cpp PUBLIC partita_comm)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
partita_library(runtime
  SOURCES ${sources}
  PUBLIC partita_model partita_partition partita_text
  PRIVATE partita_comm_mpi partita_comm_nccl partita_kernels_cpu partita_kernels_cuda partita_report OpenMP::OpenMP_CXX)
partita_embed(partita_runtime ${PROJECT_SOURCE_DIR}/benchmarks/workloads.json)
foreach(script read_dataset reference_outputs)
  partita_embed(partita_runtime ${PROJECT_SOURCE_DIR}/python/${script}.py)
endforeach()

partita_folder(
  USES core kernels comm io text model partition runtime/job runtime/data runtime/engine runtime/generation
       runtime/evaluation runtime/training runtime/report runtime/session
  SUBFOLDERS commands commands/bench commands/compare commands/doctor commands/plan commands/verify ranks
  EXCLUDE main.cpp
  PRIVATE partita_comm_mpi partita_comm_nccl partita_kernels_cuda OpenMP::OpenMP_CXX)
partita_embed(partita_launcher ${PROJECT_SOURCE_DIR}/benchmarks/workloads.json)
partita_embed(partita_launcher ${PROJECT_SOURCE_DIR}/python/list_packages.py)
partita_embed(partita_launcher ${PROJECT_SOURCE_DIR}/python/reference_outputs.py)

add_executable(partita main.cpp)
target_compile_definitions(partita PRIVATE PARTITA_VERSION="${PROJECT_VERSION}")
target_link_libraries(partita PRIVATE partita_launcher)

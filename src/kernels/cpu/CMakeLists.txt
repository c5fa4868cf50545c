partita_library(kernels_cpu
  SOURCES attention.cpp attention_backward.cpp cpu_kernels.cpp product.cpp rowwise.cpp search.cpp vector_math.cpp
  PUBLIC partita_kernels
  PRIVATE oneDNN OpenMP::OpenMP_CXX PkgConfig::HIGHWAY)
target_sources(partita_kernels_cpu PRIVATE backward.cpp norm.cpp optimizer.cpp rotary.cpp training_kernels.cpp)
# A square root that may set errno cannot be vectorized.
set_source_files_properties(optimizer.cpp PROPERTIES COMPILE_OPTIONS -fno-math-errno)

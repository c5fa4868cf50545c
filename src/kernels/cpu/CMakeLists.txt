partita_library(kernels_cpu
  SOURCES attention.cpp cpu_kernels.cpp product.cpp rowwise.cpp search.cpp vector_math.cpp
  PUBLIC partita_kernels
  PRIVATE oneDNN OpenMP::OpenMP_CXX PkgConfig::HIGHWAY)

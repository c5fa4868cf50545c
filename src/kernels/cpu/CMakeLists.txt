partita_library(kernels_cpu
  SOURCES attention.cpp attention_backward.cpp backward.cpp cpu_kernels.cpp norm.cpp optimizer.cpp product.cpp
          rank_parts.cpp rotary.cpp row_products.cpp rowwise.cpp search.cpp training_kernels.cpp vector_math.cpp
  PUBLIC partita_kernels
  PRIVATE oneDNN OpenMP::OpenMP_CXX PkgConfig::HIGHWAY)
# A square root that may set errno cannot be vectorized. Without fused products, Adam rounds as on a GPU.
set_source_files_properties(optimizer.cpp PROPERTIES COMPILE_OPTIONS "-fno-math-errno;-ffp-contract=off")

partita_sources(sources .)
partita_library(kernels_cpu SOURCES ${sources} PUBLIC partita_kernels PRIVATE oneDNN OpenMP::OpenMP_CXX PkgConfig::HIGHWAY)
# A square root that may set errno cannot be vectorized. Without fused products, Adam rounds as on a GPU.
set_source_files_properties(optimizer.cpp PROPERTIES COMPILE_OPTIONS "-fno-math-errno;-ffp-contract=off")

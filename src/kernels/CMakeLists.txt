partita_library(kernels SOURCES kernels.cpp PUBLIC partita_core)
add_subdirectory(cpu)
add_subdirectory(cuda)

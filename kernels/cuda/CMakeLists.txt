if(NOT PARTITA_HAS_CUDA)
  partita_library(kernels_cuda SOURCES absent.cpp PUBLIC partita_kernels)
  return()
endif()

partita_sources(sources .)
list(REMOVE_ITEM sources absent.cpp)
partita_library(kernels_cuda SOURCES ${sources}
  PUBLIC partita_kernels
  PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
# Without fused products, Adam gives the same bits here and on the host.
set_source_files_properties(optimizer.cu PROPERTIES COMPILE_OPTIONS -fmad=false)
set(nvcc_flags --expt-relaxed-constexpr -lineinfo)
foreach(target IN LISTS PARTITA_CUDA_TARGETS)
  list(APPEND nvcc_flags "-gencode=${target}")
endforeach()
target_compile_options(partita_kernels_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")

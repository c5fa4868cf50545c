if(NOT PARTITA_HAS_CUDA)
  partita_library(kernels_cuda SOURCES absent.cpp PUBLIC partita_kernels)
  return()
endif()

partita_library(kernels_cuda
  SOURCES activation.cu attention.cu attention_backward.cu attention_memory_gradient.cu attention_mma.cu
          attention_query_gradient.cu attention_step.cu cuda_backend.cpp cuda_device.cpp drop.cu embed_backward.cu
          few_rows_linear.cu gpu.cu logits.cu norm.cu norm_backward.cu optimizer.cu product.cpp progress_marks.cpp
          rank_parts.cu rotary.cu rowwise.cu search.cu sum_rows.cu training_kernels.cpp
  PUBLIC partita_kernels
  PRIVATE CUDA::cudart_static CUDA::cublasLt ${CMAKE_DL_LIBS})
# Without fused products, Adam gives the same bits here and on the host.
set_source_files_properties(optimizer.cu PROPERTIES COMPILE_OPTIONS -fmad=false)
set(nvcc_flags --expt-relaxed-constexpr -lineinfo)
foreach(target IN LISTS PARTITA_CUDA_TARGETS)
  list(APPEND nvcc_flags "-gencode=${target}")
endforeach()
target_compile_options(partita_kernels_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")

if(NOT PARTITA_HAS_CUDA)
  partita_library(kernels_cuda SOURCES absent.cpp PUBLIC partita_kernels)
  return()
endif()

partita_library(kernels_cuda
  SOURCES attention.cu attention_backward.cu attention_memory_gradient.cu attention_mma.cu attention_query_gradient.cu attention_step.cu cuda_backend.cpp cuda_device.cpp few_rows_linear.cu logits.cu
          product.cpp rotary.cu rowwise.cu search.cu
  PUBLIC partita_kernels
  PRIVATE CUDA::cudart_static CUDA::cublasLt)
target_sources(partita_kernels_cuda PRIVATE activation.cu drop.cu embed_backward.cu norm_backward.cu optimizer.cu
                                            sum_rows.cu training_kernels.cpp)
set(nvcc_flags --expt-relaxed-constexpr -lineinfo)
foreach(target IN LISTS PARTITA_CUDA_TARGETS)
  list(APPEND nvcc_flags "-gencode=${target}")
endforeach()
target_compile_options(partita_kernels_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")

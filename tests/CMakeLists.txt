find_package(GTest REQUIRED)

# One GoogleTest program for each folder, from all its files: runtime/data gives runtime_data_tests.
function(partita_tests folder)
  string(REPLACE / _ name ${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/fuzzer.cpp$")
  add_executable(${name}_tests ${sources})
  target_compile_definitions(${name}_tests PRIVATE PARTITA_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/checkpoints")
  target_link_libraries(${name}_tests PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  add_test(NAME ${folder} COMMAND ${name}_tests --gtest_brief=1)
endfunction()

partita_tests(kernels partita_kernels_cpu partita_kernels_cuda PkgConfig::HIGHWAY OpenMP::OpenMP_CXX)
partita_tests(partition partita_partition partita_model)
partita_tests(fuzz partita_runtime_job)
foreach(folder comm io text runtime/job runtime/data runtime/engine runtime/generation runtime/evaluation
    runtime/training runtime/report runtime/session launcher)
  string(REPLACE / _ name ${folder})
  partita_tests(${folder} partita_${name} ${CMAKE_DL_LIBS})
endforeach()
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  # hostfile.cpp by itself spares the build of the runtime.
  add_executable(fuzzer fuzz/fuzzer.cpp fuzz/parsers.cpp ${PROJECT_SOURCE_DIR}/runtime/job/hostfile.cpp)
  target_link_libraries(fuzzer PRIVATE partita_model partita_text -fsanitize=fuzzer)
endif()

# Without AVX-512, the vector kernels and oneDNN take other paths.
add_test(NAME kernels_avx2 COMMAND kernels_tests --gtest_brief=1 --gtest_filter=*/cpu_*)
set_tests_properties(kernels_avx2 PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2 LABELS slow)

# What the Python tests use to reach below the command line.
add_executable(text_probe tools/text_probe.cpp)
target_link_libraries(text_probe PRIVATE partita_text nlohmann_json::nlohmann_json)
add_executable(settings_probe tools/settings_probe.cpp)
target_link_libraries(settings_probe PRIVATE partita_runtime_job)
foreach(probe logits_probe search_probe)
  add_executable(${probe} tools/${probe}.cpp)
  target_link_libraries(${probe} PRIVATE partita_launcher partita_comm_mpi partita_kernels_cuda)
endforeach()
if(NVTX_INCLUDE_DIR)
  add_library(nvtx_probe MODULE tools/nvtx_probe.cpp)
  target_include_directories(nvtx_probe SYSTEM PRIVATE ${NVTX_INCLUDE_DIR})
  set_target_properties(nvtx_probe PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endif()

# The example, against the library as it is built; test_documents.py builds it against an installed one.
add_executable(cpp_example ${PROJECT_SOURCE_DIR}/examples/cpp/finetune.cpp)
target_link_libraries(cpp_example PRIVATE partita_shared)

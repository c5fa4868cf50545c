find_package(GTest REQUIRED)

# One GoogleTest program for each folder.
function(partita_tests folder)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  list(TRANSFORM ARG_SOURCES PREPEND ${folder}/)
  add_executable(${folder}_tests ${ARG_SOURCES})
  target_link_libraries(${folder}_tests PRIVATE ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  add_test(NAME ${folder} COMMAND ${folder}_tests --gtest_brief=1)
endfunction()

partita_tests(text SOURCES bleu_test.cpp bpe_test.cpp rouge_test.cpp tokenizer_test.cpp
  LIBRARIES partita_text partita_io)
partita_tests(kernels
  SOURCES attention_backward_test.cpp attention_test.cpp backward_test.cpp harness.cpp linear_test.cpp logits_test.cpp
          optimizer_test.cpp rank_parts_test.cpp reference.cpp rotary_test.cpp signals_test.cpp
  LIBRARIES partita_kernels_cpu partita_kernels_cuda PkgConfig::HIGHWAY)
partita_tests(partition SOURCES executor_test.cpp overlap_test.cpp shard_store_test.cpp LIBRARIES partita_runtime)
partita_tests(runtime SOURCES deepspeed_config_test.cpp launch_test.cpp run_plan_test.cpp training_settings_test.cpp
          dependent_test.cpp hang_detector_test.cpp hosts_test.cpp
  LIBRARIES partita_launcher)
partita_tests(checkpoints SOURCES export_test.cpp format_test.cpp kill_test.cpp saver_test.cpp saving.cpp
  LIBRARIES partita_runtime ${CMAKE_DL_LIBS})
target_compile_definitions(checkpoints_tests PRIVATE PARTITA_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/checkpoints")
partita_tests(fuzz SOURCES parsers.cpp properties_test.cpp LIBRARIES partita_runtime)
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  # hostfile.cpp by itself spares the build of the runtime.
  add_executable(fuzzer fuzz/fuzzer.cpp fuzz/parsers.cpp ${PROJECT_SOURCE_DIR}/src/runtime/job/hostfile.cpp)
  target_link_libraries(fuzzer PRIVATE partita_model partita_text -fsanitize=fuzzer)
endif()

# Without AVX-512, the vector kernels and oneDNN take other paths.
add_test(NAME kernels_avx2 COMMAND kernels_tests --gtest_brief=1 --gtest_filter=*/cpu_*)
set_tests_properties(kernels_avx2 PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)

# What the Python tests use to reach below the command line.
add_executable(text_probe tools/text_probe.cpp)
target_link_libraries(text_probe PRIVATE partita_text nlohmann_json::nlohmann_json)
add_executable(settings_probe tools/settings_probe.cpp)
target_link_libraries(settings_probe PRIVATE partita_runtime)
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

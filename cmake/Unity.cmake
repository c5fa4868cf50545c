# scripts/lint gives clang-tidy each target as one translation unit, so that headers are checked once and not for every
# file. These files stand apart, since a private name in them is also one in another file of their target.
set(apart
  src/io/safetensors.cpp src/model/families/t5.cpp src/model/tape.cpp
  src/text/normalizers.cpp src/text/pre_tokenizers.cpp src/text/rouge.cpp
  tests/kernels/linear_test.cpp tests/kernels/rotary_test.cpp tests/runtime/training_settings_test.cpp)
get_directory_property(folders SUBDIRECTORIES)
set_source_files_properties(${apart} DIRECTORY ${folders} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

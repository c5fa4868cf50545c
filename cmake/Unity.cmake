# The build compiles a target's files eight at a time, and scripts/lint checks them all as one, so that headers are not
# read again for every file. These files stand apart, since a private name in them is also one in another file of their
# target.
set(apart
  io/checkpoint/safetensors.cpp model/families/t5.cpp
  text/metrics/rouge.cpp text/tokenizer/normalizers.cpp text/tokenizer/pre_tokenizers.cpp
  tests/kernels/linear_test.cpp tests/kernels/rotary_test.cpp tests/runtime/job/training_settings_test.cpp)
# Highway includes these files again for each instruction set.
set_source_files_properties(kernels/cpu/optimizer.cpp kernels/cpu/row_products.cpp kernels/cpu/vector_math.cpp
  DIRECTORY kernels/cpu PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
get_directory_property(folders SUBDIRECTORIES)
set_source_files_properties(${apart} DIRECTORY ${folders} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The build compiles a target's files eight at a time, and scripts/lint checks them all as one, so that headers are not
# read again for every file. These files stand apart, since a private name in them is also one in another file of their
# target.
set(apart
  src/io/safetensors.cpp src/model/families/t5.cpp src/model/tape.cpp
  src/text/normalizers.cpp src/text/pre_tokenizers.cpp src/text/rouge.cpp
  tests/kernels/linear_test.cpp tests/kernels/rotary_test.cpp tests/runtime/training_settings_test.cpp)
# Highway includes these files again for each instruction set.
set_source_files_properties(src/kernels/cpu/optimizer.cpp src/kernels/cpu/row_products.cpp src/kernels/cpu/vector_math.cpp
  DIRECTORY src/kernels/cpu PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
get_directory_property(folders SUBDIRECTORIES)
set_source_files_properties(${apart} DIRECTORY ${folders} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

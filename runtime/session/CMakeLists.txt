partita_folder(
  USES core kernels comm io text model runtime/job runtime/data runtime/engine runtime/generation runtime/evaluation
       runtime/training runtime/report
  EXCLUDE ranks.cpp trainer.cpp
  PRIVATE partita_comm_mpi partita_kernels_cuda PkgConfig::HWLOC)
target_compile_definitions(partita_runtime_session PRIVATE PARTITA_VERSION="${PROJECT_VERSION}")

# partita::Trainer. These are objects, since libpartita.so and the Python module each hold them whole.
add_library(partita_library OBJECT ranks.cpp trainer.cpp)
set_target_properties(partita_library PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(partita_library PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(partita_library PUBLIC nlohmann_json::nlohmann_json PRIVATE partita_runtime_session)

if(NOT SKBUILD)
  add_library(partita_shared SHARED)
  set_target_properties(partita_shared PROPERTIES OUTPUT_NAME partita EXPORT_NAME partita VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR} LINKER_LANGUAGE CXX)
  target_include_directories(partita_shared
    INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(partita_shared INTERFACE cxx_std_20)
  target_link_libraries(partita_shared PUBLIC nlohmann_json::nlohmann_json PRIVATE partita_library)
  target_link_options(partita_shared PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
endif()

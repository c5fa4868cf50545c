cmake_minimum_required(VERSION 3.22)
project(Partita VERSION 0.1.0 LANGUAGES C CXX)

option(PARTITA_TESTS "Build the tests, which need GoogleTest" OFF)

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)

foreach(layer core kernels comm io text model partition runtime launcher)
  add_subdirectory(src/${layer})
endforeach()

if(PARTITA_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/Unity.cmake)

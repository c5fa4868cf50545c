cmake_minimum_required(VERSION 3.22)
project(Partita VERSION 0.1.0 LANGUAGES C CXX)

option(PARTITA_TESTS "Build the tests, which need GoogleTest" OFF)
option(PARTITA_PYTHON_MODULE "Build the Python module, which needs nanobind" OFF)

include(GNUInstallDirs)
include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)

foreach(layer core kernels comm io text model partition report runtime session launcher library)
  add_subdirectory(src/${layer})
endforeach()

if(PARTITA_PYTHON_MODULE)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  add_subdirectory(src/binding)
endif()

if(PARTITA_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/Install.cmake)
include(cmake/Unity.cmake)

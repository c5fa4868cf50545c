cmake_minimum_required(VERSION 3.22)
project(Partita VERSION 0.1.0 LANGUAGES C CXX)

option(PARTITA_TESTS "Build the tests, which need GoogleTest" OFF)
option(PARTITA_PYTHON_MODULE "Build the Python module, which needs nanobind" OFF)

include(GNUInstallDirs)
include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Folders.cmake)

# Each folder may include only those that its CMakeLists.txt names, and they must come before it here.
foreach(folder core kernels comm io text model partition
    runtime/job runtime/data runtime/engine runtime/generation runtime/evaluation runtime/training runtime/report
    runtime/session launcher)
  add_subdirectory(${folder})
endforeach()

if(PARTITA_PYTHON_MODULE)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
  add_subdirectory(python/binding)
endif()

if(PARTITA_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/Install.cmake)
include(cmake/Unity.cmake)

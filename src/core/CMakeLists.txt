partita_library(core SOURCES arena.cpp dtype.cpp host_device.cpp host_limits.cpp printable.cpp progress.cpp timeline.cpp
  PUBLIC fmt::fmt PRIVATE OpenMP::OpenMP_CXX PkgConfig::UTF8PROC Threads::Threads ${CMAKE_DL_LIBS})
if(NVTX_INCLUDE_DIR)
  target_include_directories(partita_core SYSTEM PRIVATE ${NVTX_INCLUDE_DIR})
  target_compile_definitions(partita_core PRIVATE PARTITA_NVTX)
endif()

partita_library(core SOURCES arena.cpp dtype.cpp host_device.cpp PUBLIC fmt::fmt PRIVATE OpenMP::OpenMP_CXX Threads::Threads)

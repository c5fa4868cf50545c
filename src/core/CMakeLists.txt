partita_library(core SOURCES dtype.cpp PUBLIC fmt::fmt PRIVATE OpenMP::OpenMP_CXX)

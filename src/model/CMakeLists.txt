partita_library(model
  SOURCES families/registry.cpp families/t5.cpp layers.cpp model.cpp positions.cpp stack.cpp table_builder.cpp
          vocabulary.cpp workspace.cpp
  PUBLIC partita_kernels partita_io)

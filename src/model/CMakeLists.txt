partita_library(model
  SOURCES
    families/bart.cpp families/bloom.cpp families/falcon.cpp families/family.cpp families/gpt2.cpp families/gptj.cpp
    families/llama.cpp families/opt.cpp families/rotary.cpp families/saved_form.cpp families/t5.cpp
    families/whole_model.cpp
    attention.cpp block.cpp branch.cpp mlp.cpp model.cpp positions.cpp row_table.cpp stack.cpp table_builder.cpp
    tape.cpp weights.cpp workspace.cpp
  PUBLIC partita_kernels partita_io)

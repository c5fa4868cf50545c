partita_library(text
  SOURCES
    added_tokens.cpp character_map.cpp decoders.cpp field.cpp normalizers.cpp porter_stemmer.cpp post_processor.cpp
    pre_tokenizers.cpp protobuf.cpp regex.cpp rouge.cpp sentencepiece.cpp sentences.cpp t5_conversion.cpp
    tokenizer.cpp tokenizer_json.cpp trie.cpp unicode.cpp unigram.cpp
  PUBLIC partita_core
  PRIVATE partita_io PkgConfig::PCRE2 PkgConfig::UTF8PROC)

partita_library(text
  SOURCES
    added_tokens.cpp bleu.cpp bpe.cpp byte_level_conversion.cpp byte_symbols.cpp character_map.cpp class_stages.cpp
    configured_tokens.cpp decoders.cpp field.cpp metric_tokenizers.cpp normalizers.cpp pattern_syntax.cpp
    porter_stemmer.cpp post_processor.cpp pre_tokenizers.cpp protobuf.cpp regex.cpp rouge.cpp sentencepiece.cpp
    sentencepiece_conversion.cpp sentences.cpp splitting.cpp stages.cpp tokenizer.cpp tokenizer_class.cpp
    tokenizer_folder.cpp tokenizer_json.cpp trie.cpp unicode.cpp unicode_words.cpp unigram.cpp
  PUBLIC partita_core
  PRIVATE partita_io PkgConfig::PCRE2 PkgConfig::UTF8PROC)

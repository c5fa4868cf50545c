partita_folder(USES core io SUBFOLDERS metrics tokenizer PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)

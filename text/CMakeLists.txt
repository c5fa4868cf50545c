partita_folder(USES core io SUBFOLDERS chat metrics tokenizer PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
partita_embed(partita_text ${PROJECT_SOURCE_DIR}/python/render_chat.py)

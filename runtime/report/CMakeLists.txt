partita_folder(USES core comm io model runtime/job runtime/data runtime/engine runtime/evaluation runtime/training)
partita_embed(partita_runtime_report ${CMAKE_CURRENT_SOURCE_DIR}/page.css)

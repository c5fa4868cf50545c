partita_folder(USES core comm io text model runtime/job runtime/data runtime/engine runtime/evaluation runtime/training)
partita_embed(partita_runtime_report ${CMAKE_CURRENT_SOURCE_DIR}/page.css)
partita_embed(partita_runtime_report ${PROJECT_SOURCE_DIR}/python/feed_trackers.py)

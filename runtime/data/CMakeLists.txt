partita_folder(USES core comm io text model runtime/job)
partita_embed(partita_runtime_data ${PROJECT_SOURCE_DIR}/python/read_dataset.py)

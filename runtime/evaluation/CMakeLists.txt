partita_folder(USES core comm io text model runtime/job runtime/data runtime/engine runtime/generation)

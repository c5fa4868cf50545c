partita_folder(USES core comm io model partition runtime/job runtime/data runtime/engine runtime/evaluation)

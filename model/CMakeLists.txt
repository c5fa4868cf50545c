partita_folder(USES core kernels io SUBFOLDERS families layers)

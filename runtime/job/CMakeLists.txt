partita_folder(USES core kernels comm io text model partition SUBFOLDERS keys)

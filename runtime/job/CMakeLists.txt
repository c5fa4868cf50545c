partita_folder(USES core kernels io text model partition)

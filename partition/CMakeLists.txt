partita_folder(USES core kernels comm)

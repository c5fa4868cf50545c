partita_folder(USES core kernels comm model runtime/job runtime/data runtime/engine)

partita_folder(USES core)
add_subdirectory(cpu)
add_subdirectory(cuda)

partita_folder(USES core kernels comm io model partition runtime/job
  PRIVATE partita_comm_mpi partita_comm_nccl partita_kernels_cpu partita_kernels_cuda)

partita_library(runtime
  SOURCES
    forecast/assumed_rows.cpp forecast/cluster.cpp forecast/kernel_clock.cpp forecast/remedies.cpp
    forecast/simulation.cpp forecast/virtual_machine.cpp
    gate/comparison.cpp gate/formats.cpp gate/run_record.cpp
    job/column_chooser.cpp job/column_names.cpp job/columns.cpp job/config_section.cpp job/dataset.cpp
    job/deepspeed_config.cpp job/generation_settings.cpp job/hostfile.cpp job/id_rows.cpp job/keys.cpp
    job/metric_names.cpp job/model_weights.cpp job/offload_settings.cpp job/optimizer_settings.cpp job/restarts.cpp
    job/row_kinds.cpp job/row_reader.cpp job/row_source.cpp job/schedule_settings.cpp job/slots.cpp job/task.cpp
    job/training_settings.cpp
    output/earlier_work.cpp output/folder_contents.cpp output/folder_lock.cpp output/input_guard.cpp
    output/job_record.cpp output/output_folder.cpp output/run_history.cpp
    training/checkpoint_saver.cpp training/learner.cpp training/learning_rate.cpp training/loss_scaler.cpp
    training/row_order.cpp training/saved_state.cpp training/training_run.cpp
    arrays.cpp backend.cpp batching.cpp dry_run.cpp engine.cpp evaluator.cpp generator.cpp results.cpp row_journal.cpp
    run_plan.cpp search.cpp steering.cpp text_metrics.cpp verifier.cpp workload.cpp
  PUBLIC partita_model partita_partition partita_text
  PRIVATE partita_comm_mpi partita_comm_nccl partita_kernels_cpu partita_kernels_cuda partita_report OpenMP::OpenMP_CXX)
partita_embed(partita_runtime ${PROJECT_SOURCE_DIR}/benchmarks/workloads.json)
foreach(script read_dataset reference_outputs)
  partita_embed(partita_runtime ${PROJECT_SOURCE_DIR}/python/${script}.py)
endforeach()

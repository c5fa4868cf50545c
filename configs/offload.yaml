# Fine-tuning with the optimizer's state in main memory. Paths are relative to the working directory.
model_name_or_path: google/flan-t5-small
deepspeed: configs/offload_optimizer.json
train_file: examples/demo/rows.jsonl
source_prefix: "summarize: "
per_device_train_batch_size: 4
gradient_checkpointing: true
max_steps: 4
logging_steps: 1
save_strategy: "no"
output_dir: build/offload
overwrite_output_dir: true  # each run replaces the last one's model

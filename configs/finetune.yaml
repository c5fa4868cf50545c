# A short fine-tuning run on the demo's rows. Paths are relative to the working directory.
model_name_or_path: google/flan-t5-small
deepspeed: configs/zero3.json
train_file: examples/demo/rows.jsonl
validation_file: examples/demo/rows.jsonl
source_prefix: "summarize: "
max_source_length: 512
max_target_length: 64
per_device_train_batch_size: 4
learning_rate: 3e-4
num_train_epochs: 2
logging_steps: 1
eval_strategy: epoch
predict_with_generate: true
save_strategy: "no"
output_dir: build/finetune
overwrite_output_dir: true  # each run replaces the last one's model

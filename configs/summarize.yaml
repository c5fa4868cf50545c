# The job of scripts/demo. Paths are relative to the working directory.
model_name_or_path: google/flan-t5-small
deepspeed: configs/zero3.json
validation_file: examples/demo/rows.jsonl
source_prefix: "summarize: "
max_source_length: 512
max_target_length: 64
per_device_eval_batch_size: 4
predict_with_generate: true
output_dir: build/demo

# Trains a LoRA adapter to prefer the chosen answers, with `partita dpo`. The rows are invented; name your own.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
train_file: examples/data/preferences.jsonl
validation_file: examples/data/preferences.jsonl
beta: 0.1
max_length: 192
use_peft: true
lora_r: 16
lora_alpha: 32
lora_target_modules: all-linear
bf16: false  # on a GPU, leave this out
per_device_train_batch_size: 2
learning_rate: 1e-4
num_train_epochs: 1
logging_steps: 2
save_strategy: "no"
output_dir: build/dpo
overwrite_output_dir: true  # each run replaces the last one's adapter

# Trains a LoRA adapter on a chat model's answers, with `partita sft`. The rows are invented; name your own.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
train_file: examples/data/conversations.jsonl
validation_file: examples/data/conversations.jsonl
assistant_only_loss: true
max_length: 256
use_peft: true
lora_r: 16
lora_alpha: 32
lora_target_modules: all-linear
bf16: false  # on a GPU, leave this out
per_device_train_batch_size: 4
learning_rate: 5e-4
num_train_epochs: 1
eval_strategy: epoch
save_strategy: "no"
output_dir: build/chat-lora
overwrite_output_dir: true  # each run replaces the last one's adapter

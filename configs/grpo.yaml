# Teaches a chat model a form of answer, with `partita grpo`. The rows are invented, and have the columns of GSM8K.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
train_file: examples/data/questions.jsonl
validation_file: examples/data/questions.jsonl
source_template: "{question}\nReply in one sentence that starts with \"The answer is\"."
apply_chat_template: true
reward_funcs: [examples.rewards.has_format, examples.rewards.is_correct]
num_generations: 8
num_generations_eval: 2
max_completion_length: 12
per_device_train_batch_size: 8
learning_rate: 1e-5
max_steps: 12
bf16: false  # on a GPU, leave this out
logging_steps: 4
log_completions: true
num_completions_to_print: 2
eval_on_start: true
save_strategy: "no"
output_dir: build/grpo
overwrite_output_dir: true  # each run replaces the last one's model

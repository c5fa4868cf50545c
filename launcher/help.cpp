#include "launcher/help.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "io/suggestions.h"
#include "launcher/commands/bench/workload.h"
#include "launcher/key_reference.h"
#include "runtime/job/job.h"

namespace partita {
namespace {

struct CommandHelp {
  std::string_view name;
  std::string_view operands;
  std::string_view summary;
  std::string_view example;  // after "partita NAME"
  std::string_view keys;     // the most used, as words apart
};

// clang-format off
constexpr CommandHelp kCommands[] = {
    {"chat", "[JOB]", "Talks with a model in the terminal",
     "--model_name_or_path Qwen/Qwen3-1.7B --bf16",
     "model_name_or_path system_prompt max_new_tokens do_sample temperature bf16 num_ranks"},
    {"generate", "[JOB]", "Generates text for one prompt, or for a file of them",
     "--model_name_or_path openai-community/gpt2 --prompt \"The tide came in\"",
     "model_name_or_path prompt test_file apply_chat_template max_new_tokens do_sample temperature num_beams bf16 "
     "num_ranks output_dir"},
    {"evaluate", "[JOB]", "Measures a model's loss, and the quality of what it generates",
     "--model_name_or_path google/flan-t5-small --validation_file rows.jsonl --predict_with_generate",
     "model_name_or_path validation_file predict_with_generate metrics max_eval_samples max_new_tokens logprobs bf16 "
     "num_ranks output_dir"},
    {"train", "[JOB]", "Fine-tunes a model, with the defaults of transformers' Trainer",
     "--model_name_or_path google/flan-t5-small --train_file rows.jsonl --output_dir out",
     "model_name_or_path train_file validation_file learning_rate num_train_epochs per_device_train_batch_size "
     "gradient_accumulation_steps use_peft bf16 deepspeed num_ranks output_dir resume_from_checkpoint report_to"},
    {"sft", "[JOB]", "Fine-tunes on conversations or texts, with the defaults of TRL's SFTTrainer",
     "--model_name_or_path Qwen/Qwen3-1.7B --train_file chats.jsonl --use_peft --output_dir out",
     "model_name_or_path train_file dataset_name validation_file assistant_only_loss packing max_length learning_rate "
     "num_train_epochs per_device_train_batch_size use_peft lora_r num_ranks output_dir report_to"},
    {"dpo", "[JOB]", "Learns from chosen and rejected answers, as TRL's DPOTrainer does",
     "--model_name_or_path Qwen/Qwen3-1.7B --train_file pairs.jsonl --use_peft --output_dir out",
     "model_name_or_path train_file dataset_name beta loss_type max_length learning_rate per_device_train_batch_size "
     "use_peft lora_r num_ranks output_dir report_to"},
    {"grpo", "[JOB]", "Learns from rewards for its own samples, as TRL's GRPOTrainer does",
     "--model_name_or_path Qwen/Qwen3-1.7B --train_file sums.jsonl --reward_funcs accuracy_reward",
     "model_name_or_path train_file dataset_name reward_funcs num_generations max_completion_length beta learning_rate "
     "log_completions use_peft num_ranks output_dir report_to"},
    {"run", "[JOB]", "Trains, evaluates and predicts in turn, as transformers' example scripts do",
     "job.yaml --do_train --do_eval",
     "do_train do_eval do_predict model_name_or_path train_file validation_file test_file deepspeed output_dir"},
    {"launch", "PROGRAM [ARGUMENT]...", "Starts your own script on several ranks; its flags go before the script",
     "--num_ranks 2 finetune.py --epochs 3",
     "num_ranks hostfile include exclude device max_restarts ddp_timeout master_port"},
    {"doctor", "", "Checks and measures the hosts, and exits with 1 if it finds a problem",
     "--hostfile hosts --output_dir checkup",
     "num_ranks hostfile include exclude device output_dir ddp_timeout"},
    {"plan", "[sft|dpo|grpo] [JOB|WORKLOAD]", "Predicts a job's memory, traffic and time, without running it",
     "sft --model_name_or_path Qwen/Qwen3-8B --do_train --cluster a100 --num_gpus 4",
     "model_name_or_path cluster num_ranks num_nodes do_train per_device_train_batch_size max_steps bf16 deepspeed"},
    {"bench", "[sft|dpo|grpo] JOB|WORKLOAD", "Times a job, or a workload with random weights",
     "qwen-latency --steps 10",
     "steps warmup num_ranks deepspeed output_dir"},
    {"compare", "BASE NEW", "Checks one run's output folder against another's, and exits with 1 if it is worse",
     "base new --ignore_predictions",
     "metric_tolerance metric_tolerances ignore_predictions max_changed_predictions throughput_tolerance "
     "memory_tolerance output_dir"},
    {"score", "", "Computes ROUGE, BLEU and exact match for predictions that you already have",
     "--predictions predictions.txt --references references.txt",
     "predictions references metrics target_lang output_dir"},
    {"export", "SOURCE FOLDER", "Turns a checkpoint into a Hugging Face folder, or merges an adapter into its base",
     "out/checkpoint-500 my-model",
     "merge bf16 fp16 overwrite_output_dir"},
    {"verify", "", "Checks each block of a model against transformers, and exits with 1 if they differ",
     "--model_name_or_path google/flan-t5-small",
     "model_name_or_path tolerance bf16 fp16 device"},
};
// clang-format on

std::vector<std::string_view> command_names() {
  std::vector<std::string_view> names{"help", "keys"};
  for (const CommandHelp& command : kCommands) names.push_back(command.name);
  return names;
}

std::string describe_command(const CommandHelp& command) {
  std::string text = fmt::format(
      "{0}.\n\nUsage:\n  partita {1} [--KEY VALUE]...{2}{3}\n\nExample:\n  partita {1} {4}\n\n", command.summary,
      command.name, command.operands.empty() ? "" : " ", command.operands, command.example);
  if (command.operands.find("JOB") != std::string_view::npos)
    text += "JOB is a flat YAML or JSON file of keys. Every key is also a flag, and a flag wins.\n\n";
  if (command.operands.ends_with("WORKLOAD") || command.operands.ends_with("WORKLOAD]"))
    text += fmt::format("Workloads: {}.\n\n", fmt::join(Workload::names(), ", "));
  text += "Main keys:\n";
  const TrainingMethod* method = find_method(std::string(command.name));
  const Job& job = Job::declarations(method != nullptr ? *method : kPlainTraining);
  for (const std::string_view name : split_words(command.keys)) {
    // A method may have a key of its own under a common name. A common key's help gives each method's default.
    const Key& own = *job.find(name);
    const Key& common = *Job::declarations().find(name);
    text += describe_flag(own.help() == common.help() ? common : own);
  }
  return text + "\n`partita help keys` lists every key, and `partita help KEY` describes one.\n";
}

}  // namespace

std::string overview() {
  std::string text =
      "Fine-tunes and evaluates Hugging Face language models, and generates from them, on one GPU or many.\n\n"
      "Usage:\n  partita COMMAND [JOB] [--KEY VALUE]...\n\nCommands:\n";
  for (const CommandHelp& command : kCommands) text += fmt::format("  {:<10}{}\n", command.name, command.summary);
  return text + fmt::format(R"(
Example:
  partita {} {}

More:
  partita help COMMAND  a command's usage, an example and its main keys
  partita help keys     every key; `partita keys` adds those that are refused, in Markdown
  partita --version

Exit status: 0 done, 1 failed while running or a check failed, 2 refused before any work began.
)",
                            kCommands[0].name, kCommands[0].example);
}

std::string help_on(const std::string& topic) {
  if (topic == "help") return overview();
  if (topic == "keys") return list_flags();
  const auto* const command = std::ranges::find(kCommands, topic, &CommandHelp::name);
  if (command != std::end(kCommands)) return describe_command(*command);
  std::string name = topic;
  std::ranges::replace(name, '-', '_');
  std::string text;
  std::vector<std::string_view> topics = command_names();
  for (const KeyGroup* group : Job::declarations().applied_groups()) {
    for (const Key* key : group->keys()) {
      topics.push_back(key->name());
      if (std::ranges::count(key->spellings(), name) > 0)
        text += fmt::format("{}:\n{}", group->title(), describe_flag(*key));
    }
  }
  if (!text.empty()) return text;
  if (Job::declarations().find(name) != nullptr)
    return name + " is refused or has no effect; `partita keys` says which.\n";
  throw InputError("there is no command or key {}{}", quote(topic), suggest(topic, topics));
}

void refuse_command(const std::string& word) {
  const std::string suggestion = suggest(word, command_names());
  throw InputError("there is no command {}{}", quote(word),
                   suggestion.empty() ? "; `partita help` lists the commands" : suggestion);
}

}  // namespace partita

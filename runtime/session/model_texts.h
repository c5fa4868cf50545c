#pragma once

#include "runtime/job/job.h"
#include "runtime/job/model_folder.h"

// What a caller needs to make a model's prompts itself, as an evaluation harness does. Both may throw InputError.
namespace partita {

// As Trainer::describe_model.
Json describe_for_callers(const ModelFolder& folder);

// As Trainer::apply_chat_template, with the job's chat_template_kwargs.
std::string render_messages(const Job& job, const ModelFolder& folder, const Json& messages, bool generation_prompt);

}  // namespace partita

#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "io/files.h"

// A pipe gives its bytes once, to one reader. So one process of a job reads it and holds them, and the others ask that
// one. Any thread may use all of this.
namespace partita {

// A named pipe, a process substitution or piped standard input, of this process or of the one that started it.
bool is_pipe(const std::filesystem::path& path);

// All of a pipe's bytes, the same at each call. Throws InputError if it cannot be read or passes the limit.
std::shared_ptr<const std::string> read_pipe(const std::filesystem::path& path, const FileLimit& limit);

// Answers another process's question, in the process that holds the pipes. It never blocks: an empty answer means that
// the question is to be asked again. With `crosses_network`, a config that holds a secret is refused.
std::string answer_about_pipe(const std::string& question, int64_t most_bytes, bool crosses_network = false);

// A rank calls this before MPI opens descriptors. From then on, standard input and any /dev/fd/N that is not open now
// mean those of the process that started the job.
void expect_starters_pipes();

// From now on, pipes come from `ask`, which carries a question to answer_about_pipe in the process that holds them.
void take_pipes_from(std::function<std::string(const std::string& question)> ask);

// A rank that cannot reach that process calls this. Its descriptors are then refused with `reason`.
void refuse_starters_pipes(std::string reason);

}  // namespace partita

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

// All its bytes, the same each time. Throws InputError, also past the limit.
std::shared_ptr<const std::string> read_pipe(const std::filesystem::path& path, const FileLimit& limit);

// The holder's side. It never blocks: an empty answer means that the question is to be asked again. With
// `crosses_network`, a config that holds a secret is refused.
std::string answer_about_pipe(const std::string& question, int64_t most_bytes, bool crosses_network = false);

// For a rank, before MPI opens descriptors. Standard input, and a /dev/fd/N that is not open now, are then its
// starter's.
void expect_starters_pipes();

// From now on, pipes come from `ask`, which carries a question to answer_about_pipe in the process that holds them.
void take_pipes_from(std::function<std::string(const std::string& question)> ask);

// For a rank that cannot reach its starter, whose descriptors are then refused with this reason.
void refuse_starters_pipes(std::string reason);

}  // namespace partita

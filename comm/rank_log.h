#pragma once

#include <filesystem>
#include <string>

// This rank's own log, rank-N.log. Any thread may write to it.
namespace partita {

// Adds a line, with the time. Lines wait in memory until the log is opened.
void log_for_rank(const std::string& text);

// The same, unless a line of progress was added in the last ten seconds.
void log_progress(const std::string& text);

// Appends to `path` from now on. Throws InputError if it cannot.
void open_rank_log(const std::filesystem::path& path);

}  // namespace partita

#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace partita {

// A file's bytes. Throws InputError naming the path and the cause.
std::string read_file(const std::filesystem::path& path);

// The same, less a leading UTF-8 byte-order mark.
std::string read_text_file(const std::filesystem::path& path);

// Readers see the old content or the new, never a part.
void write_file_atomically(const std::filesystem::path& path, std::string_view content);

}  // namespace partita

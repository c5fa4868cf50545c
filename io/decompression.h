#pragma once

#include <memory>
#include <streambuf>
#include <string>

namespace partita {

// The bytes that `packed` holds in gzip's or zstd's format, in any number of parts. Reading them throws InputError,
// with the file's `name`, if they are damaged or cut short.
std::unique_ptr<std::streambuf> unpack_gzip(std::unique_ptr<std::streambuf> packed, std::string name);
std::unique_ptr<std::streambuf> unpack_zstd(std::unique_ptr<std::streambuf> packed, std::string name);

}  // namespace partita

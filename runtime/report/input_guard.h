#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace partita {

// Whether a job may replace or delete the file or subfolder of this name in its output folder.
using IsReplaced = std::function<bool(const std::string& name)>;

// Throws InputError if one of `inputs` is such an entry of `folder`, lies inside one, or is a link to one.
void require_inputs_spared(const std::vector<std::filesystem::path>& inputs, const std::filesystem::path& folder,
                           const IsReplaced& is_replaced);

}  // namespace partita

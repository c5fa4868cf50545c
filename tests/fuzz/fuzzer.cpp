// libFuzzer's entry. An input's first byte chooses the parser.
#include <cstdlib>
#include <fstream>

#include "tests/fuzz/parsers.h"

namespace {

// scripts/fuzz makes it, with the folders "corpus" and "input" inside.
std::filesystem::path work_folder() { return std::getenv("PARTITA_FUZZ_FOLDER"); }

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*values*/) {
  char index = 0;
  for (const partita::Parser& parser : partita::all_parsers()) {
    for (size_t i = 0; i < parser.samples.size(); ++i) {
      std::ofstream(work_folder() / "corpus" / (std::to_string(i) + parser.file)) << index << parser.samples[i];
    }
    ++index;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::vector<partita::Parser>& parsers = partita::all_parsers();
  if (size == 0 || data[0] >= parsers.size()) return 0;
  partita::accepts(parsers[data[0]], work_folder() / "input", {reinterpret_cast<const char*>(data + 1), size - 1});
  return 0;
}

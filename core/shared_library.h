#pragma once

#include <string>

namespace partita {

// A library that is loaded when it is first needed, and then stays. CUDA's are hundreds of megabytes, which a CPU
// job need neither install nor load. They are looked for where the dynamic linker would look.
class SharedLibrary {
 public:
  // Both throw InputError, with the remedy.
  explicit SharedLibrary(std::string name);
  void* find(const char* function) const;

 private:
  std::string name_;
  void* handle_;
};

// In a struct with a SharedLibrary `library`: a member that points to the function, with its name and type.
#define PARTITA_LOADED(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.find(#name))  // NOLINT(*-macro-parentheses)

}  // namespace partita

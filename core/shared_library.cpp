#include "core/shared_library.h"

#include <dlfcn.h>

#include "core/error.h"

namespace partita {

SharedLibrary::SharedLibrary(std::string name) : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_NOW)) {
  if (handle_ != nullptr) return;
  throw InputError(
      "the GPU needs {}; run pip install 'partita[cuda]', add its folder to LD_LIBRARY_PATH, or pass "
      "--device cpu ({})",
      name_, dlerror());
}

void* SharedLibrary::find(const char* function) const {
  void* const address = dlsym(handle_, function);
  if (address == nullptr) throw InputError("{} lacks {}; install a later version", name_, function);
  return address;
}

}  // namespace partita

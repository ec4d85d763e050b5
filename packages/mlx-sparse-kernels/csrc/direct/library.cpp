#include "direct/library.h"

#include <dlfcn.h>

#include <stdexcept>

namespace sparse::solvers {

Library::Library(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw std::runtime_error(dlerror());
}

void* Library::require(const std::string& name) const {
  void* address = dlsym(handle_, name.c_str());
  if (address == nullptr) throw std::runtime_error("it has no function " + name);
  return address;
}

void Library::use_one_blas_thread() const {
  if (void* address = dlsym(handle_, "openblas_set_num_threads")) {
    reinterpret_cast<void (*)(int)>(address)(1);
  }
}

}  // namespace sparse::solvers

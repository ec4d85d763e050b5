// Libraries that are bound at run time, through prototypes of our own. None is built or shipped.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace sparse::direct {

// A shared library that stays loaded for good, since factors may outlive any owner. Failing to open
// it or to find a function throws std::runtime_error.
class Library {
 public:
  explicit Library(const std::string& path)
      : handle_(dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
    if (handle_ == nullptr) throw std::runtime_error(dlerror());
  }

  template <class Function>
  void bind(Function*& function, const std::string& name) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, name.c_str()));
    if (function == nullptr) throw std::runtime_error("it has no function " + name);
  }

  // Keeps an OpenBLAS that came with the library from running threads beside our pool.
  void use_one_blas_thread() const {
    void* address = dlsym(handle_, "openblas_set_num_threads");
    if (address != nullptr) reinterpret_cast<void (*)(int)>(address)(1);
  }

 private:
  void* handle_;
};

}  // namespace sparse::direct

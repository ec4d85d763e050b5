// SuiteSparse, bound at run time through prototypes of our own. None of it is built or shipped.
#pragma once

#include <functional>
#include <string>

#include "direct/backend.h"

namespace sparse::solvers {

// A shared library that stays loaded for good, since factors may outlive any owner. Failing to open
// it or to find a function throws std::runtime_error.
class Library {
 public:
  explicit Library(const std::string& path);

  template <class Function>
  void bind(Function*& function, const std::string& name) const {
    function = reinterpret_cast<Function*>(require(name));
  }

  // Keeps an OpenBLAS that came with the library from running threads beside our pool.
  void use_one_blas_thread() const;

 private:
  void* require(const std::string& name) const;

  void* handle_;
};

using Analyzer = std::function<SymbolicPtr(const Columns&)>;

Analyzer bind_klu(const Library&);
Analyzer bind_cholmod(const Library&);
Analyzer bind_umfpack(const Library&);

// Each is empty if that library is not in use.
struct SuiteSparse {
  Analyzer klu, cholmod, umfpack;
};

}  // namespace sparse::solvers

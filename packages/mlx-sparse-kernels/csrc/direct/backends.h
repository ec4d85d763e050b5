// The table of back ends.
#pragma once

#include "direct/base/backend.h"
#include "direct/base/library.h"

namespace sparse::direct {

// A row number of the table.
enum class Backend { none };

struct BackendRow {
  const char* name;
  std::vector<Method> methods;
  Analyzer analyze;  // empty until `bind` has made it from a library
  Analyzer (*bind)(const Library&);
};

// Of the rows that offer a method, the last one that is available is preferred.
struct Backends {
  Backends();
  std::vector<BackendRow> rows;
};

}  // namespace sparse::direct

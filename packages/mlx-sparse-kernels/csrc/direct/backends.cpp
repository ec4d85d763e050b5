#include "direct/backends.h"

namespace sparse::direct {

// Each is defined by its back end.
Analyze analyze_triangular, analyze_eigen_lu, analyze_eigen_cholesky, analyze_eigen_qr;

Backends::Backends() {
  using enum Method;
  rows = {
      {"none"},
      {"triangular", {lower, upper}, analyze_triangular},
      {"eigen-lu", {lu, strict_lu}, analyze_eigen_lu},
      {"eigen-cholesky", {cholesky}, analyze_eigen_cholesky},
      {"eigen-qr", {qr}, analyze_eigen_qr},
      {"klu", {klu, automatic}, nullptr, bind_klu},
      {"cholmod", {cholesky}, nullptr, bind_cholmod},
      {"umfpack", {lu}, nullptr, bind_umfpack},
  };
}

}  // namespace sparse::direct

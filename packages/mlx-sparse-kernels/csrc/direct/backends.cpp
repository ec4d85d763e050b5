#include "direct/backends.h"

namespace sparse::direct {

// Each is defined by its back end.
Analyze analyze_triangular, analyze_eigen_qr, analyze_circuit_lu;
Analyze analyze_supernodal_lu, analyze_supernodal_cholesky, analyze_supernodal_ldl;
Analyzer bind_klu(const Library&), bind_cholmod(const Library&), bind_umfpack(const Library&);

Backends::Backends() {
  using enum Method;
  rows = {
      {"none"},
      {"triangular", {lower, upper}, analyze_triangular},
      {"supernodal-lu", {lu, own_lu, strict_lu}, analyze_supernodal_lu},
      {"supernodal-cholesky", {cholesky, own_cholesky}, analyze_supernodal_cholesky},
      {"supernodal-ldl", {ldl, symmetric_ldl}, analyze_supernodal_ldl},
      {"eigen-qr", {qr}, analyze_eigen_qr},
      {"klu", {klu}, nullptr, bind_klu},
      {"cholmod", {cholesky}, nullptr, bind_cholmod},
      {"umfpack", {lu}, nullptr, bind_umfpack},
      {"circuit-lu", {automatic, circuit_lu}, analyze_circuit_lu},
  };
}

}  // namespace sparse::direct

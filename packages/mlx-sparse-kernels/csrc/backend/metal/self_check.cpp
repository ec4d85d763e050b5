#include "backend/metal/self_check.h"

#include <map>
#include <mutex>

namespace sparse::metal {

bool passes_check(const std::string& operation, mx::Dtype dtype) {
  thread_local bool verifying = false;
  static auto& mutex = *new std::mutex;
  static auto& verdicts = *new std::map<std::pair<std::string, mx::Dtype::Val>, bool>;
  if (verifying) return true;
  const std::pair key{operation, dtype.val()};
  {
    const std::lock_guard lock(mutex);
    if (const auto known = verdicts.find(key); known != verdicts.end()) return known->second;
  }
  // The verifier releases and takes the GIL, so no lock may be held across it.
  struct Scope {
    Scope() { verifying = true; }
    ~Scope() { verifying = false; }
  } scope;
  const bool passed = verifier.load()(operation, dtype);
  const std::lock_guard lock(mutex);
  return verdicts[key] = passed;
}

}  // namespace sparse::metal

// What the launchers of the relation kernels decide, so that their work can be counted.
#pragma once

#include <map>
#include <string>

#include "ops/relation_matmul.h"

namespace sparse::metal {

// The sizes of a launch on real values, by name, and the plan that it reads.
using Description = std::pair<std::map<std::string, int64_t>, array>;

Description describe_relation_matmul(const RelationView&, int c_in, int c_out, int groups);
Description describe_relation_outer(const RelationView&, int c_in, int c_out, int groups);

}  // namespace sparse::metal

cmake_minimum_required(VERSION 3.27)
project(mlx_sparse_kernels LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)
find_package(nanobind CONFIG REQUIRED)

function(ask_python variable)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" ${ARGN}
    OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

# Without importing MLX, which cannot be loaded in the container that builds Linux wheels.
ask_python(MLX_ROOT -c "import importlib.util, os
print(os.path.dirname(importlib.util.find_spec('mlx.core').origin))")
ask_python(MLX_BUILT_AGAINST -c "from importlib.metadata import version\nprint(version('mlx'))")
# A build directory may outlive the environment that it was first configured in.
unset(MLX_DIR CACHE)
find_package(MLX CONFIG REQUIRED)
# The macOS wheel names frameworks by their path inside Xcode, which may not be installed.
set_target_properties(mlx PROPERTIES INTERFACE_LINK_LIBRARIES "")

include_directories(csrc)
set(WARNINGS -Wall -Wextra -Wno-missing-field-initializers)

file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS csrc/*.cpp)
list(FILTER SOURCES EXCLUDE REGEX "csrc/(direct|backend/cpu/simd)/")
list(APPEND SOURCES csrc/direct/launch.cpp)
# No STABLE_ABI: MLX's wheels lack it, and arrays cross between modules only if both agree.
nanobind_add_module(_ext NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN mlx ${SOURCES})
target_compile_options(_ext PRIVATE ${WARNINGS})
target_link_libraries(_ext PRIVATE mlx Threads::Threads)

# The Metal kernels go in as text, which MLX compiles on first use.
include(embed_metal.cmake)
target_include_directories(_ext PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")

# Most of a small file's time goes to MLX's headers, so each of these folders compiles as one.
set_target_properties(_ext PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(folder bindings core ops backend/cpu backend/metal backend/simulator)
  file(GLOB members csrc/${folder}/*.cpp)
  cmake_path(GET folder FILENAME group)
  set_source_files_properties(${members} PROPERTIES UNITY_GROUP ${group})
endforeach()

# Eigen is headers only. Its wheel is found by name, as an isolated build does not set up its prefix.
ask_python(EIGEN_HEADERS -c "from importlib.metadata import distribution
print(distribution('cmeel-eigen').locate_file('cmeel.prefix/include/eigen3'))")
file(GLOB_RECURSE SOLVER_SOURCES CONFIGURE_DEPENDS csrc/direct/*.cpp)
list(FILTER SOLVER_SOURCES EXCLUDE REGEX "csrc/direct/launch.cpp")
add_library(solvers OBJECT ${SOLVER_SOURCES})
target_include_directories(solvers SYSTEM PRIVATE "${EIGEN_HEADERS}")
target_compile_definitions(solvers PRIVATE EIGEN_MPL2_ONLY)
target_compile_options(solvers PRIVATE ${WARNINGS})
# Builds faster than -O3, and its loops are either indirect or vectorized by hand.
set_source_files_properties(
  csrc/direct/eigen/qr.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
target_link_libraries(_ext PRIVATE solvers ${CMAKE_DL_LIBS})

file(GLOB SIMD_SOURCES CONFIGURE_DEPENDS csrc/backend/cpu/simd/*.cpp)
# Compiles the vector kernels once more, for one instruction set.
function(add_instruction_set name)
  add_library(simd_${name} OBJECT ${SIMD_SOURCES})
  target_compile_definitions(simd_${name} PRIVATE INSTRUCTION_SET=${name})
  target_compile_options(simd_${name} PRIVATE ${WARNINGS} -ffp-contract=fast ${ARGN})
  target_link_libraries(_ext PRIVATE simd_${name})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(baseline)
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon)
else()
  message(FATAL_ERROR "MLX runs on x86-64 and 64-bit Arm, not on ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

if(APPLE)
  set_target_properties(_ext PROPERTIES INSTALL_RPATH "@loader_path/../mlx/lib")
else()
  set_target_properties(_ext PROPERTIES INSTALL_RPATH "$ORIGIN/../mlx/lib")
endif()

# In Python, so that it can be read before the extension is loaded against the wrong MLX.
file(CONFIGURE OUTPUT _build_info.py CONTENT "MLX_VERSION = \"${MLX_BUILT_AGAINST}\"\n")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/_build_info.py" DESTINATION mlx_sparse_kernels)
install(TARGETS _ext LIBRARY DESTINATION mlx_sparse_kernels)

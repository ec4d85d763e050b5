"""Compiles the source that MLX generates for a Metal kernel, and rejects what Metal rejects.

C++ for OpenCL has the same four address spaces, so after a few mechanical rewrites clang enforces
Metal's rules on them and gives x86-64 code for the simulator. What that language allows and Metal
does not is found in the syntax tree.
"""

import fcntl
import functools
import hashlib
import itertools
import os
import re
import subprocess
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from toolchain import find_clang

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build" / "simulator"
# Found without importing MLX, which gpu_default.py must precede.
MLX = distribution("mlx")
MLX_FOLDER = Path(MLX.locate_file("mlx"))
MLX_INCLUDE = MLX_FOLDER / "include"
MAX_BUFFERS = 31

_LANGUAGE = [
    *("-x", "clcpp", "-cl-std=clc++2021", "-cl-no-stdinc", "-Xclang"),
    "-cl-ext=-all,+cl_khr_fp16,+__opencl_c_generic_address_space,+__opencl_c_int64",
]
_CODE = [
    *("-O1", "-fPIC", "-fvisibility=hidden", "-fsanitize-trap=all"),
    "-fsanitize=signed-integer-overflow,integer-divide-by-zero,array-bounds,return",
]
_WARNINGS = ["-Werror", "-Wimplicit-float-conversion", "-Wuninitialized", "-Wshorten-64-to-32"]
_MACROS = [
    # The language of macOS 14, the oldest that MLX runs on.
    "-D__METAL_VERSION__=310",
    "-DMETAL_FUNC=inline",
    *("-D__METAL__", "-D__METAL_FAST_MATH__=0", "-D__METAL_PRECISE_MATH__=0"),
    "-D__METAL_MAYBE_FAST_MATH__=0",
]
_APPLE_HEADERS = ["metal_stdlib", "metal_math", "metal_simdgroup", "metal_simdgroup_matrix"]
_SPACES = {
    "device": "__global",
    "constant": "__constant",
    "threadgroup": "__local",
    "thread": "__private",
}
_OPENCL_WORDS = r"\b(local|global|generic|pipe|read_only|write_only|read_write)\b"
# Keywords and built-in types of Metal that are ordinary names to clang.
_RESERVED = r"\b(vertex|fragment|kernel|sampler|texture|ray_data|object_data|new|delete|throw)\b"
_IDS = {
    "thread_index_in_threadgroup": "ids[0]",
    "thread_index_in_simdgroup": "ids[0] % 32",
    "simdgroup_index_in_threadgroup": "ids[0] / 32",
    "threadgroup_position_in_grid": "uint3{ids[1], ids[2], ids[3]}",
}
_FORBIDDEN = {
    r"\bLambdaExpr\b": "lambdas need Metal 3.2",
    r"\bGotoStmt\b": "Metal has no goto",
    r"\blong long\b": "Metal has no long long",
    r"\bCXX(Method|Constructor|Conversion)Decl\b": "member functions changed in Metal 4.1",
    r"(Decl|(?<!Implicit)CastExpr) .*'[^']*__generic[^'(]*[*&][^'(]*'": (
        "a pointer or reference must name its address space"
    ),
}


class RejectedError(Exception):
    """Metal would not compile this source."""


def _clang(*arguments: object, source: str | None = None) -> str:
    command = [find_clang(), *map(str, arguments)]
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RejectedError(done.stderr)
    return done.stdout


def _to_opencl(text: str) -> str:
    text = re.sub(r"\[\[.*?\]\]", "", text)
    text = re.sub(_OPENCL_WORDS, r"\1_", text)
    text = re.sub(
        r"(?<!operator )\b((?:float|uint|ulong)[23]|vec<\w+, \d>)\(", r"make_vector<\1>(", text
    )
    # A method for thread memory becomes generic, which is what clang makes of temporaries.
    text = re.sub(r"(\)\s*(?:const\s+)?)thread\b(?=\s*[:{])", r"\1", text)
    text = re.sub(r"\b__metal_\w+", "apple_builtin", text)
    return re.sub(rf"\b({'|'.join(_SPACES)})\b", lambda word: _SPACES[word[0]], text)


def _preprocess(source: str, folder: Path) -> list[str]:
    """MLX's preamble and the source, with their macros expanded."""
    whole = f'#include "mlx/backend/metal/kernels/utils.h"\nEND_OF_PREAMBLE\n{source}'
    flags = ["-x", "c++", "-E", "-P", "-undef", "-nostdinc", "-Werror", *_MACROS]
    text = _clang(*flags, "-I", folder, "-I", MLX_INCLUDE, "-", source=whole)
    return text.split("END_OF_PREAMBLE")


@functools.cache
def build_folder() -> Path:
    """A folder for this version of the tools, with MLX's preamble compiled in it."""
    tools = [path.read_text() for path in (HERE / "metal_stdlib.h", Path(__file__))]
    folder = BUILD / digest(*tools, MLX.version, _clang("--version"))
    folder.mkdir(parents=True, exist_ok=True)
    # Clang refuses a precompiled header whose source another process has since written again.
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "preamble.pch").exists():
            for name in _APPLE_HEADERS:
                (folder / name).touch()
            header = folder / "preamble.h"
            header.write_text(tools[0] + _to_opencl(_preprocess("", folder)[0]))
            precompile = ["-w", "-c", "-Xclang", "-emit-pch", header]
            produce(folder / "preamble.pch", *_LANGUAGE, *_CODE, *precompile)
    return folder


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:20]


def produce(target: Path, *arguments: object, source: str | None = None) -> None:
    """Run clang, so that no other process sees a half-written target."""
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        _clang(*arguments, "-o", Path(scratch) / target.name, source=source)
        os.replace(Path(scratch) / target.name, target)


def _entry_point(text: str) -> tuple[str, str]:
    """Splits off the explicit instantiation, and gives a C function that calls the kernel."""
    name, parameters = re.search(r"\[\[kernel\]\] void (\w+)\((.*?\]\])\) \{", text, re.S).groups()
    if instance := re.search(r"template \[\[host_name.*decltype\(.*\) (\w+<.*>);", text):
        name, text = instance[1], text.replace(instance[0], "")
    arguments = []
    for kind, attribute in re.findall(r"\s*(.*?) \w+ \[\[(.*?)\]\],?", parameters):
        if buffer := re.fullmatch(r"buffer\((\d+)\)", attribute):
            if int(buffer[1]) >= MAX_BUFFERS:
                raise RejectedError(f"a kernel takes at most {MAX_BUFFERS} buffers")
            pointer = f"({kind.replace('&', '*')})buffers[{buffer[1]}]"
            arguments.append(f"*{pointer}" if "&" in kind else pointer)
        elif attribute in _IDS:
            arguments.append(_IDS[attribute])
        else:
            raise RejectedError(f"the simulator does not provide {attribute}")
    return text, (
        'extern "C" __attribute__((visibility("default"))) void simulator_entry('
        f"const thread ulong* buffers, const thread uint* ids) "
        f"{{ {name}({', '.join(arguments)}); }}"
    )


def _allocate_threadgroup_arrays(text: str) -> str:
    """OpenCL has them only in its own kind of kernel, so they come from the runtime."""
    numbers, body = itertools.count(), text.index("[[kernel]]")

    def allocate(match: re.Match[str]) -> str:
        kind, name, extents = match.groups()
        if match.start() < body:
            raise RejectedError("threadgroup variables belong in the kernel function")
        memory = f"simulator_threadgroup_memory({next(numbers)}, sizeof({kind}{extents}))"
        return (
            f"threadgroup {kind} (&{name}){extents} = *(threadgroup {kind} (*){extents}){memory};"
        )

    return re.sub(r"\bthreadgroup (\w+) (\w+)((?:\[[^\]]+\])+);", allocate, text)


def _inspect(tree: str) -> None:
    """Raises for what clang accepted and Metal would not."""
    calls: dict[str, set[str]] = {}
    function, skipped_depth = "", None
    for line in tree.splitlines():
        depth = len(line) - len(line.lstrip("|`- "))
        if skipped_depth is not None and depth > skipped_depth:
            continue
        skipped_depth = depth if re.search(r"Decl .* (implicit|imported) ", line) else None
        if skipped_depth is not None:
            continue
        for pattern, reason in _FORBIDDEN.items():
            if re.search(pattern, line):
                raise RejectedError(f"{reason}: {line[depth:]}")
        if declared := re.search(r"-FunctionDecl (0x\w+)", line):
            function = declared[1]
        elif called := re.search(r"DeclRefExpr .* Function (0x\w+)", line):
            calls.setdefault(function, set()).add(called[1])
    while leaves := [caller for caller, callees in calls.items() if not callees & calls.keys()]:
        for leaf in leaves:
            del calls[leaf]
    if calls:
        raise RejectedError("Metal has no recursion")


def compile_kernel(source: str) -> Path:
    """Check a kernel, and give a shared library whose `simulator_entry` runs one thread of it."""
    folder = build_folder()
    library = folder / f"{digest(source)}.so"
    if library.exists():
        return library
    text, entry = _entry_point(_preprocess(source, folder)[1])
    if word := re.search(_RESERVED, re.sub(r"\[\[.*?\]\]", "", text)):
        raise RejectedError(f"{word[0]} is reserved in Metal")
    text = _to_opencl(_allocate_threadgroup_arrays(text) + entry)
    common = [*_LANGUAGE, *_CODE, "-include-pch", folder / "preamble.pch"]
    _inspect(_clang(*common, *_WARNINGS, "-fsyntax-only", "-Xclang", "-ast-dump", "-", source=text))
    produce(library, *common, "-w", "-shared", "-nostdlib", "-", source=text)
    return library

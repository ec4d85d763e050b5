"""Builds for Apple silicon on Linux. The results are checks, and are never shipped.

`macos MLX_FOLDER` compiles the extension with zig and links it against that macOS wheel of MLX.
`neon` runs the Arm kernels under qemu.
"""

import os
import re
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PACKAGE = Path(__file__).parents[2]
CSRC = PACKAGE / "csrc"
BUILD = PACKAGE.parents[1] / "build" / "cross"
FLAGS = [
    *("-std=c++20", "-Wall", "-Wextra", "-Wno-missing-field-initializers", "-ffp-contract=fast"),
    *("-DINSTRUCTION_SET=neon", f"-I{CSRC}"),
]


def run(*command, **options):
    subprocess.run([str(part) for part in command], check=True, **options)


def compile_all(command, sources, folder):
    folder.mkdir(parents=True, exist_ok=True)
    objects = [folder / f"{source.parent.name}-{source.stem}.o" for source in sources]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda source, to: run(*command, "-c", source, "-o", to), sources, objects))
    return objects


def macos(mlx_folder):
    import nanobind

    folder, mlx = BUILD / "macos", Path(mlx_folder) / "mlx"
    binder = Path(nanobind.__file__).parent
    folder.mkdir(parents=True, exist_ok=True)
    run("cmake", "-P", PACKAGE / "embed_metal.cmake", cwd=folder)
    libraries = [
        *(mlx / "include", sysconfig.get_path("include")),
        *(binder / "include", binder / "ext" / "robin_map" / "include"),
        Path(sysconfig.get_path("purelib")) / "cmeel.prefix" / "include" / "eigen3",
    ]
    zig = [sys.executable, "-m", "ziglang", "c++", "-target", "aarch64-macos.14.0"]
    command = [*zig, *FLAGS, "-O1", "-g0", "-fvisibility=hidden", "-DNB_DOMAIN=mlx", f"-I{folder}"]
    command += [f"-isystem{path}" for path in libraries]
    objects = compile_all(command, sorted(CSRC.rglob("*.cpp")), folder)

    # The interpreter supplies Python's symbols at load time. With those stubbed, the link is strict
    # about all the rest.
    symbols = re.findall(r"-U _(\w+)", (binder / "cmake" / "darwin-ld-cpython.sym").read_text())
    stubs = folder / "python_stubs.cpp"
    stubs.write_text("".join(f'extern "C" void {name}() {{}}\n' for name in sorted(set(symbols))))
    objects += compile_all([*command, "-w"], [binder / "src" / "nb_combined.cpp", stubs], folder)
    run(*zig, "-w", "-shared", *objects, mlx / "lib" / "libmlx.dylib", "-o", folder / "_ext.dylib")
    print(f"linked {len(objects)} objects against MLX for macOS")


def neon():
    folder, compiler = BUILD / "neon", "aarch64-linux-gnu-g++"
    sources = [
        *sorted((CSRC / "backend/cpu").glob("*/*.cpp")),
        Path(__file__).with_name("neon_check.cpp"),
    ]
    # Arm's char is signed on macOS.
    objects = compile_all([compiler, *FLAGS, "-O3", "-fsigned-char"], sources, folder)
    run(compiler, "-static", "-pthread", *objects, "-o", folder / "neon_check")
    run("qemu-aarch64", folder / "neon_check")


if __name__ == "__main__":
    {"macos": macos, "neon": neon}[sys.argv[1]](*sys.argv[2:])

"""Makes the simulator MLX's default device, as the GPU is on a Mac. Import it before MLX."""

import ctypes
import sys

import virtual_gpu
from checker import BUILD, HERE, MLX, MLX_FOLDER, MLX_INCLUDE, digest, produce


def _load() -> ctypes.CDLL:
    if "mlx.core" in sys.modules:
        raise ImportError("gpu_default must be imported before MLX")
    libraries = MLX_FOLDER / "lib"
    source = HERE / "gpu_default.cpp"
    library = BUILD / f"gpu_default-{digest(source.read_text(), MLX.version, str(libraries))}.so"
    if not library.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        flags = ["--driver-mode=g++", "-std=c++20", "-O1", "-fPIC", "-shared", "-Wall", "-Werror"]
        link = [f"-L{libraries}", "-lmlx", f"-Wl,-rpath,{libraries}"]
        produce(library, *flags, "-isystem", MLX_INCLUDE, source, *link)
    # MLX is loaded as its dependency, and so finds these definitions before its own.
    return ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def _install() -> None:
    from mlx_sparse_kernels import _ext

    virtual_gpu.install()
    # Streams mean what they do on a Mac.
    _ext.prefer_gpu(False)
    _ext.disable_fusion()


library = _load()
_install()

"""The headings of the long reference pages, each with the files whose names stand under it."""

import ast
import inspect
from types import ModuleType

TASKS = {
    "mlx_sparse": {
        "The arrays": "_array _base.stored",
        "Building": "_creation random",
        "Computing": "_ops.convert _ops.elementwise _ops.filter _ops.matmul _ops.softmax",
        "Transforms": "mlx_sparse_kernels",
        "Files, pictures and SciPy": "_io _ops.scipy",
        "Precision and devices": "_base.precision _devices",
        "Operations named after a format": "_ops.format_aliases",
    },
    "mlx_sparse.linalg": {
        "Solving directly": "_direct _complex _condition mlx_sparse_kernels",
        "Solving iteratively": "_iterative _preconditioning",
        "Eigenvalues and singular values": "_eigen",
        "Operators and functions of a matrix": "_operator _exponential _power _norm _dot",
    },
    "mlx_lattice.ops": {
        "From points to voxels and back": "_voxelize _collate _detection core._records",
        "Convolution": "_convolution _linear",
        "Pooling and subdividing": "_pooling _global_pooling _subdivision",
        "Attention": "_attention _serialization _embeddings",
        "Activations and normalization": "_features _normalization _group_norm",
        "Joining and selecting": "_algebra _batches _selection _coordinates core._alignment",
        "Neighbours": "_neighbors _neighbor_relations",
        "Compression": "core._morton core._octree _entropy_coding",
        "Kernel relations": "_relations core._geometry",
    },
    "mlx_lattice.nn": {
        "Convolution": "_convolution _convolution_nd",
        "Pooling and subdividing": "_pooling _pooling_nd _subdivision",
        "Attention": "_attention",
        "Linear layers, activations and normalization": "_features _group_norm _sync_batch_norm",
        "Joining and selecting": "_structure",
        "Quantized weights": "_quantized _quantized_base",
    },
    "mlx_sparse_kernels": {
        "Patterns, relations and coordinates": "_structure",
        "Sparse products": "_ops.products _ops.multihead _ops.quantized",
        "Attention and other layers": "_ops.attention _ops.rows _ops.channels _ops.log1p",
        "Solving": "_ops.factor _ops.suitesparse _ops.threshold_lu _ops.krylov_vectors",
        "Transforms": "_transforms",
        "Threads and instruction sets": "_runtime",
    },
}


def names_by_task(module: ModuleType) -> dict[str, list[str]]:
    """A module's public names, but for its submodules. A short page has one empty heading."""
    names = [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]
    if (tasks := TASKS.get(module.__name__)) is None:
        return {"": names}
    sources = {}
    for node in ast.parse(inspect.getsource(module)).body:
        match node:
            case ast.ImportFrom():
                sources |= {alias.name: f"{node.module}." for alias in node.names}
            case ast.Assign(value=ast.Name(id=original)):
                sources |= {ast.unparse(alias): sources[original] for alias in node.targets}
    groups = {}
    for task, files in tasks.items():
        starts = tuple(f"{file}." for file in files.split())
        groups[task] = [name for name in names if sources.get(name, "").startswith(starts)]
    if left := set(names).difference(*groups.values(), ["__version__"]):
        raise LookupError(f"Give {sorted(left)} of {module.__name__} a heading in {__file__}.")
    return groups

"""Reading the checkpoint and configuration files of PyTorch programs, without running them."""

import ast
import json
import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import files
from mlx_sparse_kernels.files import FilePath

_WRAPPERS = ("state_dict", "model_state")


class Checkpoint(NamedTuple):
    weights: dict[str, Any]
    config: Mapping[str, Any] | None


def _read_safetensors(path: FilePath) -> dict[str, Any]:
    try:
        loaded: Any = mx.load(os.fspath(path), format="safetensors", return_metadata=True)
        mx.eval(loaded[0])
    except RuntimeError as error:
        raise ValueError(f"it is damaged: {error}") from error
    weights, metadata = loaded
    for wrapper in _WRAPPERS:
        weights = {name.removeprefix(f"{wrapper}."): value for name, value in weights.items()}
    return {"state_dict": weights, "config": json.loads(metadata.get("config", "null"))}


def _read_pickle(path: FilePath, operation: str) -> Any:
    torch = files.import_extra("torch", operation)
    # Training scripts store their best score as a NumPy scalar, whose classes run no code.
    scalar = np.float64().__reduce__()[0]
    allowed = [scalar, np.dtype, *(type(np.dtype(code)) for code in "fdiq")]
    allowed += [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < (2, 6):
        # The loader of earlier releases can be made to run code.
        raise ImportError(f"[{operation}] needs PyTorch 2.6 or later: pip install -U torch")
    try:
        with open(path, "rb") as file, torch.serialization.safe_globals(allowed):
            return torch.load(file, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except pickle.UnpicklingError as error:
        raise ValueError(
            "PyTorch's weights_only loader refuses it, as it is damaged or holds more than tensors "
            "and plain data. If you trust it, load it yourself and pass the result."
        ) from error
    except Exception as error:  # a damaged pickle can raise anything
        raise ValueError(f"PyTorch cannot read it: {error}") from error


def read_checkpoint(source: FilePath | Mapping[str, Any], operation: str) -> Checkpoint:
    """The weights without the prefix of a multi-GPU run, and any keywords stored beside them."""
    with files.naming("the checkpoint" if isinstance(source, Mapping) else source, operation):
        contents: Any = source
        if not isinstance(source, Mapping):
            with Path(source).open("rb") as file:
                head = file.read(9)
            if head[8:] == b"{":
                contents = _read_safetensors(source)
            elif head.startswith((b"PK", b"\x80")):
                contents = _read_pickle(source, operation)
            else:
                raise ValueError("it is neither a safetensors file nor one of PyTorch's.")
        weights, config = contents, None
        for wrapper in _WRAPPERS:
            if isinstance(contents, Mapping) and wrapper in contents:
                weights, config = contents[wrapper], contents.get("config")
        if not isinstance(weights, Mapping) or not all(isinstance(k, str) for k in weights):
            raise ValueError(f"it holds {type(weights).__name__}, not weights by their names.")
        if not isinstance(config, Mapping | None):
            raise ValueError(f"its config must map keywords to values but is {config!r}.")
    return Checkpoint({k.removeprefix("module."): v for k, v in weights.items()}, config)


class _Unknown(NamedTuple):
    """A value that only running the file would give. It is an error once it is needed."""

    source: ast.expr | ast.stmt


def _literal(node: ast.expr, assigned: Mapping[str, Any]) -> Any:
    """The value of a literal, a call of `dict`, or a name that was assigned one."""
    match node:
        case ast.Name(id=name) if name in assigned:
            return assigned[name]
        case ast.Call(func=ast.Name(id="dict"), args=[]) if all(k.arg for k in node.keywords):
            return {k.arg: _literal(k.value, assigned) for k in node.keywords}
        case ast.Dict() if all(isinstance(key, ast.Constant) for key in node.keys):
            pairs = zip(node.keys, node.values, strict=True)
            return {_literal(k, assigned): _literal(v, assigned) for k, v in pairs if k}
        case ast.List() | ast.Tuple():
            return [_literal(item, assigned) for item in node.elts]
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return _Unknown(node)


def _assignments(program: bytes) -> dict[str, Any]:
    """The value of each name at the end of a Python file."""
    try:
        statements = ast.parse(program).body
    except SyntaxError as error:
        raise ValueError(f"it must be Python, or JSON in a .json file: {error}") from None
    assigned: dict[str, Any] = {}
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                assigned[name] = _literal(value, assigned)
            case _:  # which may change whatever it names
                names = (node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
                assigned |= dict.fromkeys(names, _Unknown(statement))
    return assigned


def _require_known(value: Any) -> None:
    if isinstance(value, _Unknown):
        code = ast.unparse(value.source).splitlines()[0]
        raise ValueError(
            f"line {value.source.lineno} needs {code} to be run. Pass the keywords instead."
        )
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _require_known(item)


def read_config(source: FilePath | Mapping[str, Any], operation: str) -> dict[str, Any]:
    """A backbone's keywords, from JSON or from the `model` of Pointcept's config.py."""
    with files.naming("config" if isinstance(source, Mapping) else source, operation):
        config: Any = source
        if not isinstance(source, Mapping) and Path(source).suffix == ".json":
            config = json.loads(Path(source).read_bytes())
        elif not isinstance(source, Mapping):
            config = _assignments(Path(source).read_bytes())
            if "model" not in config:
                raise ValueError("it assigns nothing to `model`.")
        inherits = isinstance(config, Mapping) and "_base_" in config
        for section in "model", "backbone":
            config = config.get(section, config) if isinstance(config, Mapping) else config
        _require_known(config)
        if not isinstance(config, Mapping):
            raise ValueError(f"it must map keywords to values but is {config!r}.")
        if inherits and "type" not in config:
            raise ValueError(
                "its backbone has no type, so it continues one in `_base_`. Pass the whole "
                "config.py that training saved beside the weights."
            )
    return dict(config)

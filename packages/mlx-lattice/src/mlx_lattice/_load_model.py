"""Building a published network from its checkpoint."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from mlx_sparse_kernels.files import FilePath

from ._checkpoints import read_checkpoint, read_config
from ._load_weights import load_weights
from .models import PointTransformerV3, Segmentor, Sonata, SpUNet, VoxelBackBone8x

_OPERATION = "load_model"

# Where the backbone is: in Sonata's pretraining, in Pointcept, and in OpenPCDet.
_PREFIXES = ("student.backbone.", "backbone.", "backbone_3d.")

# Each network's name in a configuration, and the parameters that none after it has. Any one of
# them is enough, so that a checkpoint which lacks some is told what it lacks.
_NETWORKS: dict[type, tuple[str, str]] = {
    PointTransformerV3: ("PT-v3m1", r"embedding\.stem\.conv\.|(embedding|enc\.enc).*\.running_"),
    Sonata: ("PT-v3m2", r"embedding\.stem\.|enc\.enc\d"),
    VoxelBackBone8x: ("VoxelBackBone8x", r"conv_out\.|conv[1-4]\.\d\.\d\."),
    SpUNet: ("SpUNet-v1m1", r"(down|enc)\.\d"),
}

_STANDALONE_SONATA = {
    "enc_depths": (3, 3, 3, 12, 3),
    "enc_channels": (48, 96, 192, 384, 512),
    "enc_num_head": (3, 6, 12, 24, 32),
    "enc_patch_size": (1024,) * 5,
    "dec_depths": (3, 3, 3, 3),
    "dec_channels": (96, 96, 192, 384),
    "dec_num_head": (6, 6, 12, 32),
    "dec_patch_size": (1024,) * 4,
}


def _network(weights: Mapping[str, Any], declared: Any) -> type:
    for network, (name, parameters) in _NETWORKS.items():
        if declared == name or (not declared and any(re.match(parameters, k) for k in weights)):
            return network
    known = ", ".join(f"{kind.__name__} ({name})" for kind, (name, _) in _NETWORKS.items())
    found = f"the type {declared!r}" if declared else f"weights such as {[*weights][:3]}"
    raise ValueError(f"[{_OPERATION}] the networks are {known}, and none has {found}.")


def _shape(weights: Mapping[str, Any], name: str) -> tuple[int, ...]:
    return tuple(np.shape(weights.get(name, 0)))


def _build(network: type, keywords: dict[str, Any]) -> Any:
    try:
        inspect.signature(network).bind(**keywords)
    except TypeError as error:
        raise TypeError(f"[{_OPERATION}] the keywords of {network.__name__}: {error}.") from None
    return network(**keywords)


def load_model(
    checkpoint: FilePath | Mapping[str, Any],
    config: FilePath | Mapping[str, Any] | None = None,
    *,
    head: FilePath | Mapping[str, Any] | bool = True,
    **keywords: Any,
) -> Any:
    """Build a published network from a checkpoint of Pointcept, Sonata or OpenPCDet.

    The weights say which network it is. Whatever else the checkpoint holds, such as an optimizer,
    a teacher or a detector's dense layers, is left out. No code in any file is run.

    Args:
        checkpoint: A safetensors file; a `.pth` file, which needs PyTorch; or the loaded contents
            of one. Keywords may be stored under `config`, which in safetensors is JSON metadata.
        config: The constructor's keywords: a mapping, a JSON file or Pointcept's `config.py`. A
            transformer needs some, as its weights do not show its heads, orders or patch sizes.
            Pass `{}` for the defaults.
        head: Whether to load a `seg_head` that the checkpoint has, or a second file that has it.
        **keywords: Override those of `config`, which override those that are stored.

    Returns:
        In evaluation mode, a `PointTransformerV3`, `Sonata`, `SpUNet` or `VoxelBackBone8x` of
        `mlx_lattice.models`; or with a head, a `Segmentor`, whose `backbone` is that network.

    Raises:
        ValueError: If a file cannot be read, or if any weights are missing, left over or of another
            shape. The message lists them all.

    Example:
        >>> weights = {"backbone.embedding.stem.linear.weight": mx.zeros((32, 6))}
        >>> try:
        ...     ml.interop.load_model({"state_dict": weights}, enc_mode=True)
        ... except ValueError as error:
        ...     print(str(error).splitlines()[0])
        [load_weights] the weights do not fit:
    """
    everything, stored = read_checkpoint(checkpoint, _OPERATION)
    prefix = next((p for p in _PREFIXES if any(k.startswith(p) for k in everything)), "")
    heads = everything if isinstance(head, bool) else read_checkpoint(head, _OPERATION).weights
    heads = {k: w for k, w in heads.items() if k.startswith("seg_head.") and head is not False}
    if not (heads or isinstance(head, bool)):
        raise ValueError(f"[{_OPERATION}] the head has no weights under seg_head.")
    weights = {
        name.removeprefix(prefix): value
        for name, value in everything.items()
        if name.startswith(prefix) and not name.startswith("seg_head.")
    }
    if any(".layers." in name for name in weights):
        # Converting them again would scramble the pointwise convolutions.
        raise ValueError(
            f"[{_OPERATION}] these weights are in MLX's layout already. Build the model and call "
            "its load_weights."
        )

    given = [read_config(part, _OPERATION) for part in (stored, config) if part is not None]
    merged = {name: value for part in (*given, keywords) for name, value in part.items()}
    network = _network(weights, merged.pop("type", None))
    if network in (PointTransformerV3, Sonata) and not (given or keywords):
        raise ValueError(
            f"[{_OPERATION}] the weights of {network.__name__} do not show its heads, orders or "
            "patch sizes. Pass its config, or config={} for the defaults."
        )
    if network is Sonata and stored is not None and not prefix:
        merged = _STANDALONE_SONATA | merged
    library = "spconv"
    if network is VoxelBackBone8x and len(stem := _shape(weights, "conv_input.0.weight")) == 5:
        if stem[0] == stem[1]:  # and not its 16 output channels
            library = "spconv-1"
        merged.setdefault("input_channels", stem[-1 if library == "spconv" else -2])

    model = _build(network, merged)
    if heads and isinstance(model, PointTransformerV3 | Sonata):
        classes = (*_shape(heads, "seg_head.weight"), *_shape(heads, "seg_head.bias"), 1)[0]
        model = Segmentor(model, classes)
        weights = {f"backbone.{name}": value for name, value in weights.items()}
    load_weights(model, weights | heads, library)
    return model.eval()

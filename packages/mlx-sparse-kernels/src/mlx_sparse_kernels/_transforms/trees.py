"""Trees that hold containers."""

from collections.abc import Callable
from typing import Any

from mlx.utils import tree_flatten

from .container import Container


def is_container(node: object) -> bool:
    return isinstance(node, Container)


def tree_leaves(tree: Any, is_leaf: Callable[[object], bool] | None = None) -> list[Any]:
    return [leaf for _, leaf in list[Any](tree_flatten(tree, is_leaf=is_leaf))]

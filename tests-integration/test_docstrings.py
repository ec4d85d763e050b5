"""Every public name has a whole docstring, and its examples give what they show."""

import doctest
import inspect

import docstrings
import mlx.core as mx
import numpy as np
import pytest

import mlx_lattice
import mlx_sparse
import mlx_sparse_kernels

# What the reference says that every example may assume.
IMPORTED = {"mx": mx, "np": np, "ms": mlx_sparse, "ml": mlx_lattice, "kernels": mlx_sparse_kernels}
TEXTS = {path: inspect.getdoc(value) or "" for path, value, _ in docstrings.public_objects()}


def test_no_public_name_lacks_a_part_of_its_docstring():
    assert list(docstrings.report()) == []


def test_each_missing_part_is_noticed():
    def scale(x, factor=2) -> float:
        """Scales
        a number.

        Args:
            x: The number, which factor multiplies.
        """

    assert list(docstrings.faults(scale, is_member=False)) == [
        "a first sentence on a line of its own",
        "Args for factor",
        "Returns",
        "Example",
    ]


@pytest.mark.parametrize("path", [path for path, text in TEXTS.items() if ">>>" in text])
def test_the_example(path, tmp_path, monkeypatch):
    if path == "mlx_sparse.csgraph.yen":
        pytest.importorskip("scipy", minversion="1.14")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    example = doctest.DocTestParser().get_doctest(TEXTS[path], dict(IMPORTED), path, None, 0)
    report = []
    assert not doctest.DocTestRunner().run(example, out=report.append).failed, "".join(report)

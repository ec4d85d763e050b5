from functools import partial

import lattice_reference as ref
import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lattice_reference import clouds, fixed_cloud, geometries, tensor
from lattice_tables import STRIDE, UNEVEN, geometry_of

from mlx_lattice import ops

RELATIONS = {
    "forward": (ops.kernel_relation, ops.build_kernel_relation),
    "submanifold": (ops.submanifold_kernel_relation, ops.build_submanifold_kernel_relation),
    "target": (ops.target_kernel_relation, ops.build_target_kernel_relation),
    "transposed": (ops.transposed_kernel_relation, ops.build_transposed_kernel_relation),
    "generative": (ops.generative_kernel_relation, ops.build_generative_relation),
}


@pytest.mark.parametrize("kind", RELATIONS)
@given(clouds(0), geometries, clouds(0), st.integers(0, 2))
def test_relations(kind, cloud, g, others, padding):
    geometry = geometry_of(kind, cloud.cells, g, others.cells)
    x = tensor(cloud.cells, mx.zeros((len(cloud.cells), 1)), STRIDE, padding)
    cached, uncached = (partial(f, **geometry.keywords) for f in RELATIONS[kind])
    if (target := geometry.target) is None:
        tensors, built = [x], uncached(x.coords, x.active_rows)
    else:
        rows = {"active_rows": x.active_rows, "target_active_rows": target.active_rows}
        tensors, built = [x, target], uncached(x.coords, target.coords, **rows)
    assert cached(*tensors) is cached(*tensors)

    pairs = np.array(geometry.pairs)
    taps, outputs, inputs = pairs.shape
    out_rows, kernel_ids, in_rows = np.nonzero(pairs.transpose(1, 0, 2))
    for relation in (cached(*tensors), built):
        assert (relation.contract.kind, relation.n_kernels) == (kind, taps)
        assert relation.out_coords[:outputs].tolist() == list(map(list, geometry.outputs))
        assert relation.counts.tolist() == [len(in_rows), outputs]
        np.testing.assert_array_equal(list(relation.edges), [in_rows, out_rows, kernel_ids])
        starts = np.searchsorted(out_rows, np.arange(relation.n_out_capacity + 1))
        np.testing.assert_array_equal(relation.row_offsets, starts)
        view = np.full((relation.n_out_capacity, taps), -1)
        view[out_rows, kernel_ids] = in_rows
        np.testing.assert_array_equal(relation.neighbors, view)
        assert not relation.input_exclusive or len(set(in_rows)) == len(in_rows)
        by_tap = np.arange(1.0, taps + 1)
        matrix = relation.to_sparse(by_tap).todense()[:outputs, :inputs]
        np.testing.assert_array_equal(matrix, np.tensordot(by_tap, pairs, 1))


@pytest.mark.parametrize("kind", ["forward", "transposed"])
def test_a_traced_relation_pads_with_zeros(kind):
    def views(coords):
        relation = RELATIONS[kind][1](coords, **UNEVEN)
        return *relation.edges, relation.neighbors, relation.to_sparse().data, relation.edge_count

    coords = mx.array(fixed_cloud().cells)
    *traced, neighbors, data, count = (a[0] for a in mx.vmap(views)(coords[None]))
    *exact, exact_neighbors, exact_data, _ = views(coords)
    for actual, expected in zip([*traced, data], [*exact, exact_data], strict=True):
        assert actual.tolist() == expected.tolist() + [0] * (len(actual) - count.item())
    assert neighbors[: len(exact_neighbors)].tolist() == exact_neighbors.tolist()
    assert (neighbors[len(exact_neighbors) :] == -1).all()


def test_input_exclusive_follows_the_geometry():
    x = ref.line([0], [1], 2)
    sizes = [(2, 2, 1, True), (3, 2, 1, False), (2, 2, 2, False), (3, 3, 2, True), (1, 1, 1, True)]
    for k, s, d, expected in sizes:
        assert (
            ops.kernel_relation(x, kernel_size=k, stride=s, dilation=d).input_exclusive == expected
        )
    assert not ops.transposed_kernel_relation(x).input_exclusive
    assert ops.kernel_offsets((3, 1, 2), 2)[:3] == ((-2, 0, 0), (-2, 0, 2), (0, 0, 0))
    assert ops.transposed_kernel_relation(x, kernel_size=3).kernel_offsets[0] == (0, 0, 0)

"""Runs the sections of a recurrence on arrays."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .. import _ext
from .._arguments import as_integer, require_type
from .._ops.products import spmm
from .._structure.pattern import Pattern
from .._tracing import detach, evaluate, in_transform
from .recording import Recording, Section
from .schedule import MOST_BLOCKS, Linked, Op, Stage, link

Operator = Callable[[mx.array], mx.array] | tuple[Pattern, mx.array]

_FIRST_TRIANGLE = 32
# A basis is allocated for all the steps of one primitive, however few turn out to be needed.
_MOST_APPENDS = 64
_MOST_ROWS = 2**31 - 1


def _merged(blocks: Sequence[mx.array]) -> mx.array:
    batch = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    return mx.concatenate([mx.broadcast_to(b, (*batch, *b.shape[-2:])) for b in blocks], axis=-2)


class State:
    """The variables of a `Recurrence`, from its `start`.

    `state[name]` is a variable as a lazy array: (..., n, k) for a vector, (..., 1, k) for a scalar.

    Attributes:
        on_gpu: Whether the sections run on the GPU.
        is_native: Whether each run is one primitive, which ends early by itself.

    Example:
        >>> halve = kernels.recurrences.Recurrence(vectors=["x"])
        >>> with halve.section("step") as s:
        ...     s.x = 0.5 * s.x
        >>> state = halve.start({"x": mx.array([[8.0]])})
        >>> state.run("step", 3)
        >>> state["x"].item()
        1.0
    """

    def __init__(
        self,
        _recording: Recording,
        _values: Mapping[str, mx.array | float],
        _operators: Mapping[str, Operator],
        _reduce: Callable[[mx.array], mx.array] | None,
    ) -> None:
        self._recording, self._reduce, self._in_transform = _recording, _reduce, in_transform()
        self._vectors: dict[int, mx.array] = {}
        self._triangle = min(_recording.triangle_size, _FIRST_TRIANGLE)
        numbers = np.zeros((self._register_count(), 1))
        numbers[list(_recording.constants.values()), 0] = list(_recording.constants)
        for name, value in _values.items():
            if name in _recording.vectors:
                require_type(value, mx.array, "Recurrence", name)
                self._vectors[_recording.vectors[name]] = self._constant(value)
            else:
                numbers[_recording.scalars[name]] = value
        if not self._vectors or any(vector.ndim < 2 for vector in self._vectors.values()):
            raise ValueError("[Recurrence] needs vectors of shape (..., n, k), and at least one.")
        dtypes = [vector.dtype for vector in self._vectors.values()]
        dtype = mx.float64 if mx.float64 in dtypes else mx.float32
        columns = next(iter(self._vectors.values())).shape[-1]
        self._registers = mx.array(numbers.repeat(columns, 1), dtype=dtype)
        self._host: NDArray[Any] | None = None

        self._operators = [_operators[name] for name in _recording.operators]
        self._bases: list[list[mx.array]] = [[] for _ in range(_recording.basis_count)]
        self._basis_sizes = [0] * _recording.basis_count
        self.on_gpu = dtype != mx.float64 and _ext.default_is_gpu()
        self.is_native = not (self.on_gpu or _reduce or any(map(callable, self._operators)))
        self._matrices = {
            i: self._matrix(*each)
            for i, each in enumerate(self._operators)
            if self.is_native and not callable(each)
        }

    def _constant(self, array: Any) -> mx.array:
        return mx.stop_gradient(array) if self._in_transform else array

    def _matrix(self, pattern: Pattern, values: mx.array) -> tuple[Any, mx.array]:
        require_type(pattern, Pattern, "Recurrence", "a sparse operator's pattern")
        pattern.require_usable()
        return pattern._sparsity, mx.expand_dims(self._constant(pattern.guard(values)), -2)

    def _register_count(self) -> int:
        return max(self._recording.register_count + self._triangle * (self._triangle + 1) // 2, 1)

    def __getitem__(self, name: str) -> mx.array:
        if name in self._recording.vectors:
            return self._vector(self._recording.vectors[name])
        register = self._recording.scalars[name]
        return self._registers[..., register : register + 1, :]

    def _vector(self, number: int) -> mx.array:
        if number not in self._vectors:
            names = [name for name, own in self._recording.vectors.items() if own == number]
            raise ValueError(f"[Recurrence] the vector {names[0]} has no value yet.")
        return self._vectors[number]

    def read(self, name: str) -> NDArray[Any]:
        """Read a scalar variable on the host.

        The first read after a run evaluates it, and waits.

        Args:
            name: The variable.

        Returns:
            A NumPy array with its value for each column.
        """
        if self._host is None:
            if self._in_transform:
                # MLX would keep every step's graph.
                blocks = (block for basis in self._bases for block in basis)
                detach(self._registers, *self._vectors.values(), *blocks)
            evaluate(self._registers)
            self._host = np.array(self._registers)
        register = self._recording.scalars[name]
        return self._host[..., register : register + 1, :]

    def copy(self) -> Self:
        """Branch off a state that goes on from here by itself.

        Returns:
            The new state. No array is copied.
        """
        other = copy.copy(self)
        other._vectors, other._basis_sizes = dict(self._vectors), list(self._basis_sizes)
        other._bases = [list(basis) for basis in self._bases]
        return other

    def run(self, section: str, times: int = 1) -> None:
        """Run a section, which only builds the graph.

        Args:
            section: Its name.
            times: How often to run it.
        """
        recorded, times = (
            self._recording.sections[section],
            as_integer(times, "run", "times", least=0),
        )
        stages, self._host = recorded.schedule.stages, None
        appends = [s.vectors[0].a for s in stages if s.vectors and s.vectors[0].opcode == Op.append]
        most = 1
        if self.is_native and recorded.condition >= 0 and not recorded.cleared:
            longest = max(1, *(vector.shape[-2] for vector in self._vectors.values()))
            most = min(_MOST_APPENDS, _MOST_ROWS // longest) if appends else _MOST_ROWS
        for done in range(0, times, most):
            repeats = min(most, times - done)
            for basis in recorded.cleared:
                self._bases[basis], self._basis_sizes[basis] = [], 0
            for basis in appends:
                self._basis_sizes[basis] += repeats
                self._grow_triangle(self._basis_sizes[basis])
            if not self.is_native:
                self._run_stages(recorded)
            elif stages:
                self._run_whole(recorded, repeats)

    def _grow_triangle(self, columns: int) -> None:
        if self._triangle < min(columns, self._recording.triangle_size):
            self._triangle = min(
                max(columns, self._triangle * 3 // 2), self._recording.triangle_size
            )
            *batch, rows, width = self._registers.shape
            more = mx.zeros((*batch, self._register_count() - rows, width), self._registers.dtype)
            self._registers = mx.concatenate([self._registers, more], axis=-2)

    def _operands(self, linked: Linked) -> tuple[list[mx.array], list[int]]:
        operands = [self._registers, *map(self._vector, linked.inputs)]
        operands += [self._matrices[number][1] for number in linked.matrices]
        operands += [block for basis in linked.bases for block in self._bases[basis]]
        return operands, [len(self._bases[basis]) for basis in linked.bases]

    def _run_whole(self, section: Section, repeats: int) -> None:
        recording, stages = self._recording, section.schedule.stages
        linked = section.whole = section.whole or link(
            stages,
            recording.register_count,
            kept=set(recording.vectors.values()),
            condition=section.condition,
        )
        patterns = [self._matrices[number][0] for number in linked.matrices]
        self._registers, *results = linked.program.run_loop(
            patterns, *self._operands(linked), repeats
        )
        self._vectors.update(zip(linked.outputs, results, strict=True))
        for stage in stages if linked.bases else ():
            if stage.vectors and (first := stage.vectors[0]).opcode == Op.append:
                self._bases[first.a].append(self._vectors.pop(first.to))

    def _run_stages(self, section: Section) -> None:
        for index, stage in enumerate(section.schedule.stages):
            if not stage.is_pass:
                opcode, to, number, source = stage.vectors[0][:4]
                if opcode == Op.append:
                    self._append(self._bases[number], self._vector(source))
                else:
                    self._vectors[to] = self._apply(self._operators[number], self._vector(source))
            elif self._reduce is None or not stage.reductions:
                self._run_pass(section, (index, "all"), stage)
            else:
                self._run_pass(section, (index, "vectors"), Stage(stage.vectors))
                summed = np.zeros((self._registers.shape[-2], 1), bool)
                for each in stage.reductions:
                    size = min(each.c, self._basis_sizes[each.a]) if each.has_basis else 1
                    summed[each.to : each.to + size] = True
                total = self._reduce(self._registers)
                self._registers = mx.where(mx.array(summed), total, self._registers)
                self._run_pass(section, (index, "scalars"), Stage([], stage.scalars))
        named, vectors = self._recording.vectors.values(), self._vectors
        self._vectors = {number: vectors[number] for number in named if number in vectors}

    def _run_pass(self, section: Section, key: tuple[int, str], stage: Stage) -> None:
        if (linked := section.parts.get(key)) is None:
            linked = section.parts[key] = link([stage], self._recording.register_count)
        self._registers, *results = linked.program.run_stage(*self._operands(linked), None)
        self._vectors.update(zip(linked.outputs, results, strict=True))

    def _apply(self, operator: Operator, x: mx.array) -> mx.array:
        return self._constant(operator(x) if callable(operator) else spmm(*operator, x))

    @staticmethod
    def _append(blocks: list[mx.array], vector: mx.array) -> None:
        blocks.append(vector)
        if len(blocks) > MOST_BLOCKS and sum(block.shape[-2] for block in blocks) <= _MOST_ROWS:
            blocks[:] = [_merged(blocks)]

"""Sorts recorded instructions into stages, and links those for the extension.

A stage is one pass over the rows, then its sums, then scalar code. Vector instructions keep their
order. A scalar register is set once in a section, so its instruction goes to the earliest stage.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import _ext

Op = _ext.Opcode

# What the GPU's kernel has buffers for.
_MOST_READ, _MOST_WRITTEN, MOST_BLOCKS = 8, 6, 8
_REDUCTIONS = Op.inner, Op.abs_sum, Op.project


class Instruction(NamedTuple):
    """As in csrc/ops/recurrence_code.h, which says what the arguments mean."""

    opcode: Op
    to: int
    a: int = -1
    b: int = -1
    c: int = -1
    d: int = -1
    e: int = -1
    f: int = -1

    @property
    def vectors_read(self) -> list[int]:
        return [vector for vector in (self.b, self.d, self.f) if vector >= 0]

    @property
    def writes_vector(self) -> bool:
        return self.opcode not in _REDUCTIONS

    @property
    def has_basis(self) -> bool:
        return self.opcode in (Op.project, Op.subtract, Op.append)


@dataclass
class Stage:
    vectors: list[Instruction] = field(default_factory=list)
    scalars: list[Instruction] = field(default_factory=list)

    @property
    def is_pass(self) -> bool:
        """False for a product or an append, which has a stage to itself."""
        return not (self.vectors and self.vectors[0].opcode in (Op.product, Op.append))

    @property
    def reductions(self) -> list[Instruction]:
        return [each for each in self.vectors if not each.writes_vector]

    def has_room(self, instruction: Instruction) -> bool:
        every = [*self.vectors, instruction]
        return (
            len({vector for each in every for vector in each.vectors_read}) <= _MOST_READ
            and len({each.to for each in every if each.writes_vector}) <= _MOST_WRITTEN
            and len({each.a for each in every if each.has_basis}) <= 1
        )


class Schedule:
    """The stages of one section."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        # The stage that sets each register or last touches each table, and the last that reads it.
        self._ready: dict[int, int] = {}
        self._last_read: dict[int, int] = {}

    def _passes(self) -> list[int]:
        if not any(stage.is_pass for stage in self.stages):
            self.stages.append(Stage())
        return [i for i, stage in enumerate(self.stages) if stage.is_pass]

    def last_pass(self) -> Stage:
        return self.stages[self._passes()[-1]]

    def _note(self, index: int, read: Sequence[int], written: int | None) -> None:
        for register in read:
            self._last_read[register] = max(index, self._last_read.get(register, 0))
        if written is not None:
            self._ready[written] = index

    def add_scalar(
        self, instruction: Instruction, read: Sequence[int], table: int | None = None
    ) -> None:
        """Add to the earliest stage that has scalar work anyway. Tables are used in order."""
        passes = self._passes()
        busy = (i for i in passes if self.stages[i].scalars or self.stages[i].reductions)
        bounds = [self._ready[register] for register in read if register in self._ready]
        if instruction.to in self._last_read:
            bounds.append(self._last_read[instruction.to])
        index = passes[-1] if table is not None else max([next(busy, passes[-1]), *bounds])
        self.stages[index].scalars.append(instruction)
        stores = instruction.opcode in (Op.store, Op.store_triangle, Op.jump_unless)
        self._note(index, read, None if stores else instruction.to)
        self._note(index, (), table)

    def add_vector(self, instruction: Instruction, read: Sequence[int] = ()) -> None:
        last = len(self.stages) - 1
        if (
            last < 0
            or not (self.stages[last].is_pass and Stage([instruction]).is_pass)
            or not self.stages[last].has_room(instruction)
            or any(self._ready.get(register) == last for register in read)
        ):
            self.stages.append(Stage())
        self.stages[-1].vectors.append(instruction)
        self._note(
            len(self.stages) - 1, read, None if instruction.writes_vector else instruction.to
        )


class Linked(NamedTuple):
    """A program, with the recurrence's numbers of what it takes and gives."""

    program: _ext.Program
    inputs: list[int]
    outputs: list[int]
    matrices: list[int]
    bases: list[int]


def link(
    stages: Sequence[Stage],
    triangle: int,
    *,
    kept: Collection[int] | None = None,
    condition: int = -1,
) -> Linked:
    """Link one pass, or with `kept` a whole section, of whose vectors only those are results.

    With a `condition`, the section is repeated in place on copies of the vectors that it changes.
    """
    code = [each for stage in stages for each in stage.vectors]
    appended = {each.to for each in code if each.opcode == Op.append}
    written = list(dict.fromkeys(each.to for each in code if each.writes_vector))
    outputs = [v for v in written if kept is None or v in kept or v in appended]
    carried = [v for v in outputs if v not in appended] if condition >= 0 else []
    inputs, seen = list(carried), set(carried)
    for each in code:
        inputs += [v for v in dict.fromkeys(each.vectors_read) if v not in seen]
        seen.update(each.vectors_read, [each.to] if each.writes_vector else [])
    results = outputs + [v for v in written if v not in outputs]
    matrices = sorted({each.a for each in code if each.opcode == Op.product})
    bases = sorted({each.a for each in code if each.has_basis})
    place = {-1: -1} | {vector: i for i, vector in enumerate(inputs)}

    def numbered(each: Instruction) -> Instruction:
        each = each._replace(b=place[each.b], d=place[each.d], f=place[each.f])
        if each.has_basis or each.opcode == Op.product:
            each = each._replace(a=(bases if each.has_basis else matrices).index(each.a))
        if not each.writes_vector:
            return each
        place[each.to] = len(inputs) + results.index(each.to)
        return each._replace(to=place[each.to])

    def words(
        part: Sequence[Instruction], change: Callable[[Instruction], Instruction] = lambda i: i
    ) -> list[list[int]]:
        return [[each.opcode.value, *change(each)[1:]] for each in part]

    copies = [(words([Instruction(Op.combine, v, b=v) for v in carried], numbered), words([]))]
    listing = [(words(stage.vectors, numbered), words(stage.scalars)) for stage in stages]
    once, repeated = (listing, []) if kept is None else (copies, listing)
    counts = len(inputs), len(outputs), len(results) - len(outputs)
    program = _ext.Program(once, repeated, counts, triangle, condition)
    return Linked(program, inputs, outputs, matrices, bases)

"""What a recurrence has recorded so far, and the numbers of its registers and vectors."""

import itertools
from dataclasses import dataclass, field

from .schedule import Instruction, Linked, Op, Schedule


@dataclass
class Section:
    condition: int = -1
    schedule: Schedule = field(default_factory=Schedule)
    cleared: list[int] = field(default_factory=list)  # the bases that it empties first
    # Made on first use: the section as one program, and each stage alone.
    whole: Linked | None = None
    parts: dict[tuple[int, str], Linked] = field(default_factory=dict)


class Recording:
    def __init__(self) -> None:
        self.register_count = 0
        self.constants: dict[float, int] = {}
        self.scalars: dict[str, int] = {}
        self.vectors: dict[str, int] = {}
        self.operators: list[str] = []
        self.sections: dict[str, Section] = {}
        self.basis_count = 0
        self.triangle_size = 0
        self.started = False
        self.current: Section | None = None
        # For the open section: the present value of each scalar variable, and the sums that are
        # still up to date.
        self.assigned: dict[str, int] = {}
        self.sums: dict[Instruction, int] = {}
        self.loops = 0
        # Sections run in turn, so they share their temporary registers.
        self._pool: list[int] = []
        self._taken = 0
        self.new_vector = itertools.count().__next__

    def open(self, section: Section) -> None:
        self.current, self.assigned, self.sums, self._taken = section, {}, {}, 0

    @property
    def section(self) -> Section:
        if self.current is None:
            raise ValueError("[Recurrence] operations must be recorded inside a section.")
        return self.current

    def new_registers(self, count: int = 1) -> int:
        if self.started:
            raise ValueError("[Recurrence] nothing can be recorded after start.")
        self.register_count += count
        return self.register_count - count

    def temporary(self) -> int:
        if self._taken == len(self._pool):
            self._pool.append(self.new_registers())
        self._taken += 1
        return self._pool[self._taken - 1]

    def constant(self, value: float) -> int:
        if value not in self.constants:
            self.constants[value] = self.new_registers()
        return self.constants[value]

    def compute(self, opcode: Op, *operands: int) -> int:
        result = self.temporary()
        self.section.schedule.add_scalar(Instruction(opcode, result, *operands), operands)
        return result

    def add_vector(self, instruction: Instruction, *registers: int) -> None:
        if self.loops:
            raise ValueError("[Recurrence] a loop may hold only operations on scalars and tables.")
        self.section.schedule.add_vector(instruction, [r for r in registers if r >= 0])
        if instruction.writes_vector:
            self.sums = {i: r for i, r in self.sums.items() if instruction.to not in i.vectors_read}

    def reduce(self, instruction: Instruction) -> int:
        if instruction not in self.sums:
            self.sums[instruction] = result = self.temporary()
            self.add_vector(instruction._replace(to=result), instruction.a, instruction.c)
        return self.sums[instruction]

"""The stand-ins on which a recurrence is written. Their operations record instructions."""

from collections.abc import Sequence
from typing import NoReturn, Self, overload

from .recording import Recording
from .schedule import Instruction, Op

_MOST_TERMS = 3
# The key that orders the uses of the triangle, which has no fixed register.
_TRIANGLE = -2


def _require_same(recording: Recording, value: "Scalar | Vector") -> None:
    if value._recording is not recording or value._section is not recording.current:
        raise ValueError("[Recurrence] only variables can be used outside their own section.")


def register_of(recording: Recording, value: "Scalar | float") -> int:
    if not isinstance(value, Scalar):
        return recording.constant(float(value))
    _require_same(recording, value)
    return value._register


class Scalar:
    """One number for each column, while a `Recurrence` is recorded.

    It has `+`, `-`, `*`, `/` and `abs`. Comparisons order real parts and give 0 or 1, on which `&`,
    `|` and `~` work.

    Example:
        >>> recurrence = kernels.recurrences.Recurrence(scalars=["a"])
        >>> with recurrence.section("clip") as s:
        ...     s.a = (s.a < 0).where(0, s.a)
    """

    def __init__(self, _recording: Recording, _register: int) -> None:
        self._recording, self._section, self._register = _recording, _recording.section, _register

    def _compute(self, opcode: Op, *operands: "Scalar | float") -> "Scalar":
        registers = [register_of(self._recording, each) for each in operands]
        return Scalar(self._recording, self._recording.compute(opcode, *registers))

    def __add__(self, other: "Scalar | float") -> "Scalar":
        return self._compute(Op.plus, self, other)

    def __sub__(self, other: "Scalar | float") -> "Scalar":
        return self._compute(Op.minus, self, other)

    def __rsub__(self, other: float) -> "Scalar":
        return self._compute(Op.minus, other, self)

    @overload
    def __mul__(self, other: "Scalar | float") -> "Scalar": ...
    @overload
    def __mul__(self, other: "Vector") -> "Vector": ...
    def __mul__(self, other: "Scalar | Vector | float") -> "Scalar | Vector":
        if isinstance(other, Vector):
            return other.__rmul__(self)
        return self._compute(Op.times, self, other)

    def __rmul__(self, other: float) -> "Scalar":
        return self * other

    def __truediv__(self, other: "Scalar | float") -> "Scalar":
        return self._compute(Op.divide, self, other)

    def __rtruediv__(self, other: float) -> "Scalar":
        return self._compute(Op.divide, other, self)

    def __neg__(self) -> "Scalar":
        return 0 - self

    def __abs__(self) -> "Scalar":
        return self._compute(Op.abs, self)

    def __lt__(self, other: "Scalar | float") -> "Scalar":
        return self._compute(Op.less, self, other)

    def __le__(self, other: "Scalar | float") -> "Scalar":
        return self._compute(Op.less_equal, self, other)

    def __gt__(self, other: "Scalar | float") -> "Scalar":
        return self._compute(Op.less, other, self)

    def __ge__(self, other: "Scalar | float") -> "Scalar":
        return self._compute(Op.less_equal, other, self)

    def __eq__(self, other: "Scalar | float") -> "Scalar":  # type: ignore[override]
        return self._compute(Op.equal, self, other)

    def __and__(self, other: "Scalar") -> "Scalar":
        return self.where(other, 0)

    def __or__(self, other: "Scalar") -> "Scalar":
        return self.where(1, other)

    def __invert__(self) -> "Scalar":
        return self == 0

    def __bool__(self) -> NoReturn:
        raise TypeError("[Recurrence] a scalar has no value while it is recorded. Use `where`.")

    __radd__ = __add__
    __hash__ = None  # type: ignore[assignment]

    def where(self, chosen: "Scalar | float", otherwise: "Scalar | float") -> "Scalar":
        """Choose between two values in each column.

        Args:
            chosen: For the columns where this scalar is not zero.
            otherwise: For the rest.

        Returns:
            A scalar.
        """
        return self._compute(Op.select, self, chosen, otherwise)

    def sqrt(self) -> "Scalar":
        """Take the square root of the real part.

        Returns:
            A real scalar.
        """
        return self._compute(Op.sqrt, self)

    def conj(self) -> "Scalar":
        """Take the complex conjugate.

        Returns:
            A scalar.
        """
        return self._compute(Op.conj, self)

    @property
    def real(self) -> "Scalar":
        """The real part."""
        return self._compute(Op.real_part, self)


class Vector:
    """Columns of shape (..., n, k), while a `Recurrence` is recorded.

    Sums and multiples by a scalar are not computed until they are assigned or used, and read their
    vectors only then. `+=` and `-=` work in place. A term with a zero factor is left out, even if
    it holds NaN.

    Example:
        >>> recurrence = kernels.recurrences.Recurrence(vectors=["x", "y"])
        >>> with recurrence.section("orthogonalize") as s:
        ...     s.y -= s.x.inner(s.y) / s.x.inner(s.x) * s.x
    """

    def __init__(self, _recording: Recording, _terms: Sequence[tuple[int, int]]) -> None:
        # The register of each term's factor, or -1, and its vector.
        self._recording, self._section, self._terms = _recording, _recording.section, tuple(_terms)

    def _store(self, vector: int) -> int:
        _require_same(self._recording, self)
        if self._terms != ((-1, vector),):
            arguments = [number for term in self._terms for number in term]
            self._recording.add_vector(Instruction(Op.combine, vector, *arguments), *arguments[::2])
        return vector

    def _one_term(self) -> tuple[int, int]:
        return self._terms[0] if len(self._terms) == 1 else (-1, self._stored())

    def _stored(self) -> int:
        """The number of a vector that holds this."""
        (factor, vector), *others = self._terms
        return self._store(self._recording.new_vector() if others or factor >= 0 else vector)

    def _terms_of(self, other: "Vector") -> tuple[tuple[int, int], ...]:
        _require_same(self._recording, self)
        _require_same(self._recording, other)
        return other._terms

    def __add__(self, other: "Vector") -> "Vector":
        terms = self._terms + self._terms_of(other)
        if len(terms) > _MOST_TERMS:
            terms = self._one_term(), other._one_term()
        return Vector(self._recording, terms)

    def __sub__(self, other: "Vector") -> "Vector":
        return self + -1 * other

    def __rmul__(self, factor: Scalar | float) -> "Vector":
        recording, by = self._recording, register_of(self._recording, factor)
        terms = [
            (by if own < 0 else recording.compute(Op.times, by, own), vector)
            for own, vector in self._terms_of(self)
        ]
        return Vector(recording, terms)

    def __iadd__(self, other: "Vector") -> Self:
        self._terms = ((-1, self._stored()),)
        (self + other)._store(self._terms[0][1])
        return self

    def __isub__(self, other: "Vector") -> Self:
        return self.__iadd__(-1 * other)

    def multiply(self, other: "Vector") -> "Vector":
        """Multiply element by element.

        Args:
            other: A vector of the same section.

        Returns:
            A new vector.
        """
        self._terms_of(other)
        left, right, result = self._stored(), other._stored(), self._recording.new_vector()
        self._recording.add_vector(Instruction(Op.multiply, result, b=left, d=right))
        return Vector(self._recording, [(-1, result)])

    def inner(self, other: "Vector") -> Scalar:
        """Take the inner product of each pair of columns, conjugating this one.

        Args:
            other: A vector of the same section.

        Returns:
            A scalar.
        """
        self._terms_of(other)
        left = self._one_term()
        right = left if other is self else other._one_term()
        total = self._recording.reduce(Instruction(Op.inner, -1, *left, *right))
        return Scalar(self._recording, total)

    def abs_sum(self) -> Scalar:
        """Sum the absolute values of each column's real and imaginary parts.

        Returns:
            A real scalar.
        """
        total = self._recording.reduce(Instruction(Op.abs_sum, -1, b=self._stored()))
        return Scalar(self._recording, total)


Index = Scalar | int


class Table:
    """Scalars that are indexed at run time. Without a size it is the upper triangle."""

    def __init__(self, recording: Recording, size: int | None) -> None:
        self.recording, self.size = recording, size or 0
        self.first = _TRIANGLE if size is None else recording.new_registers(size)

    def _access(self, index: Index | tuple[Index, Index], value: int | None) -> int:
        recording, triangle = self.recording, self.first == _TRIANGLE
        given = index if isinstance(index, tuple) else (index,)
        if len(given) != 1 + triangle:
            raise IndexError(f"[Recurrence] this table takes {1 + triangle} indices.")
        read = [register_of(recording, each) for each in given]
        load, store = (Op.load_triangle, Op.store_triangle) if triangle else (Op.load, Op.store)
        to = recording.temporary() if value is None else value
        place = read if triangle else [read[0], -1, self.first, self.size]
        instruction = Instruction(load if value is None else store, to, *place)
        recording.section.schedule.add_scalar(instruction, [*read, to], self.first)
        return to

    def __getitem__(self, index: Index | tuple[Index, Index]) -> Scalar:
        return Scalar(self.recording, self._access(index, None))

    def __setitem__(self, index: Index | tuple[Index, Index], value: Scalar | float) -> None:
        self._access(index, register_of(self.recording, value))

    __iter__ = None


class Basis:
    """A list of vectors that grows at run time."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self.number = recording, recording.basis_count
        recording.basis_count += 1

    def _operands(self, vector: Vector, table: Table | None = None) -> tuple[int, int]:
        _require_same(self.recording, vector)
        if table is not None and (table.recording is not self.recording or not table.size):
            raise ValueError("[Recurrence] a basis needs a table of its own recurrence.")
        return self.number, vector._stored()

    def clear(self) -> None:
        """Empty the basis at the start of this section."""
        self.recording.section.cleared.append(self.number)

    def append(self, vector: Vector) -> None:
        code = (each for stage in self.recording.section.schedule.stages for each in stage.vectors)
        if any(each.opcode == Op.append and each.a == self.number for each in code):
            raise ValueError("[Recurrence] a section can append to a basis only once.")
        operands = self._operands(vector)
        self.recording.add_vector(Instruction(Op.append, self.recording.new_vector(), *operands))

    def project(self, vector: Vector, table: Table) -> None:
        """Put the inner product of each basis vector with this one in the table."""
        operands = self._operands(vector, table)
        instruction = Instruction(Op.project, table.first, *operands, table.size)
        self.recording.add_vector(instruction, table.first)

    def subtract(self, table: Table, vector: Vector) -> Vector:
        """Take the basis vectors times the table's entries from this vector, in place."""
        basis, own = self._operands(vector, table)
        instruction = Instruction(Op.subtract, own, basis, own, table.size, e=table.first)
        self.recording.add_vector(instruction, table.first)
        return Vector(self.recording, [(-1, own)])

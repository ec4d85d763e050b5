"""Records the sections of a recurrence."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import mlx.core as mx

from .._arguments import as_integer, require_type
from .recording import Recording, Section
from .schedule import Instruction, Op
from .state import Operator, State
from .values import Basis, Scalar, Table, Vector, register_of

# The key that keeps the instructions of loops in order.
_LOOP = -3


class _Variables:
    """Attributes that last from one section to the next."""

    _recording: Recording

    def __init__(self, recording: Recording) -> None:
        vars(self)["_recording"] = recording

    def __getattr__(self, name: str) -> Scalar | Vector:
        recording = self._recording
        if name in recording.vectors:
            return Vector(recording, [(-1, recording.vectors[name])])
        if name not in recording.scalars:
            raise AttributeError(f"[Recurrence] the variable {name} has not been assigned.")
        return Scalar(recording, recording.assigned.get(name, recording.scalars[name]))

    def __setattr__(self, name: str, value: Scalar | Vector | float) -> None:
        recording, is_vector = self._recording, isinstance(value, Vector)
        if name in (recording.scalars if is_vector else recording.vectors):
            raise TypeError(f"[Recurrence] {name} cannot be both a scalar and a vector.")
        if recording.loops or (isinstance(value, Vector) and value._recording is not recording):
            raise ValueError(
                f"[Recurrence] {name} cannot be assigned in a loop, or from elsewhere."
            )
        if isinstance(value, Vector):
            value._store(recording.vectors.setdefault(name, recording.new_vector()))
            return
        if name not in recording.scalars:
            recording.scalars[name] = recording.new_registers()
        register = register_of(recording, value)
        # Variables are written back one by one at the section's end, so none may read another then.
        is_variable = register in recording.scalars.values()
        recording.assigned[name] = recording.compute(Op.move, register) if is_variable else register


class Recurrence:
    """The steps of an iterative method, recorded once and then run fused on any device.

    Write each section on the variables that `section` gives. Every column of every batch member is
    a problem of its own. Between two products with an operator, the vector updates, inner products
    and scalar arithmetic take one pass over the rows for each sum that they wait for. On the CPU,
    with sparse operators, any number of steps is one primitive. Nothing here has a derivative.

    Args:
        scalars: The names of the scalar variables that are read before they are assigned.
        vectors: Likewise for vectors.

    Example:
        >>> power = kernels.recurrences.Recurrence(vectors=["x"])
        >>> with power.section("step") as s:
        ...     y = power.apply("A", s.x)
        ...     s.value = y.inner(y).sqrt()
        ...     s.x = 1 / s.value * y
        >>> state = power.start({"x": mx.ones((2, 1))}, {"A": lambda x: mx.array([[1], [3]]) * x})
        >>> state.run("step", 20)
        >>> round(state["value"].item(), 4)
        3.0
    """

    def __init__(self, scalars: Sequence[str] = (), vectors: Sequence[str] = ()) -> None:
        self._recording = recording = Recording()
        recording.scalars.update({name: recording.new_registers() for name in scalars})
        recording.vectors.update({name: recording.new_vector() for name in vectors})
        self._variables = _Variables(recording)

    @contextmanager
    def section(self, name: str, *, while_any: str | None = None) -> Iterator[Any]:
        """Record the code of a `with` block.

        Args:
            name: What `State.run` calls the section.
            while_any: A scalar variable. Once it is zero in every column, further runs of the
                section may be skipped, so they should change nothing that matters.

        Yields:
            An object whose attributes are the variables.
        """
        recording = self._recording
        if recording.current is not None or recording.started:
            raise ValueError("[Recurrence] sections cannot be nested, or recorded after start.")
        section = Section(-1 if while_any is None else recording.scalars[while_any])
        recording.open(section)
        try:
            yield self._variables
            for variable, register in recording.assigned.items():
                move = Instruction(Op.move, recording.scalars[variable], register)
                section.schedule.add_scalar(move, [register])
            recording.sections[name] = section
        finally:
            recording.current = None

    def apply(self, operator: str, x: Vector) -> Vector:
        """Record a product with an operator.

        Args:
            operator: The name under which `start` is given it.
            x: What it multiplies.

        Returns:
            The product.
        """
        recording = self._recording
        require_type(x, Vector, "Recurrence", "x")
        if operator not in recording.operators:
            recording.operators.append(operator)
        Vector(recording, ())._terms_of(x)
        source, result = x._stored(), recording.new_vector()
        number = recording.operators.index(operator)
        recording.add_vector(Instruction(Op.product, result, number, source))
        return Vector(recording, [(-1, result)])

    def table(self, size: int) -> Any:
        """Make scalars that take an index, which may itself be a scalar.

        Args:
            size: Their number. Other indices read zero.

        Returns:
            The table.
        """
        return Table(self._recording, as_integer(size, "Recurrence", "size", least=1))

    def triangle(self, size: int) -> Any:
        """Make the one table with two indices. It grows with the longest basis.

        Args:
            size: The bound in `i <= j < size`.

        Returns:
            The table.
        """
        self._recording.triangle_size = as_integer(size, "Recurrence", "size", least=1)
        return Table(self._recording, None)

    def basis(self) -> Any:
        """Make a list of vectors that grows at run time.

        It has `append(x)`, once in a section, and `clear()`, which acts at the section's start.
        `project(x, table)` puts each vector's inner product with x in the table, and
        `subtract(table, x)` takes the vectors times the table's entries from x, in place.

        Returns:
            The basis, which starts empty.
        """
        return Basis(self._recording)

    @contextmanager
    def loop(self, most: int, count: Scalar | None = None) -> Iterator[Scalar]:
        """Repeat a `with` block on scalars and tables.

        Args:
            most: The most repetitions.
            count: Their number, if it is known only at run time.

        Yields:
            The index, from zero.
        """
        recording, schedule = self._recording, self._recording.section.schedule
        # Beyond this, float32 could not count.
        most = min(as_integer(most, "Recurrence", "most", least=0), 2**24)
        limit = register_of(recording, most if count is None else (count < most).where(count, most))
        index, going = recording.temporary(), recording.temporary()

        def add(opcode: Op, to: int, *read: int) -> None:
            schedule.add_scalar(Instruction(opcode, to, *read), read, _LOOP)

        add(Op.move, index, recording.constant(0))
        code = schedule.last_pass().scalars
        top = len(code)
        add(Op.less, going, index, limit)
        add(Op.jump_unless, going, going)
        recording.loops += 1
        yield Scalar(recording, index)
        recording.loops -= 1
        add(Op.plus, index, index, recording.constant(1))
        code.append(Instruction(Op.jump_unless, going, -1, top - len(code)))
        code[top + 1] = code[top + 1]._replace(b=len(code) - top - 1)

    def start(
        self,
        values: Mapping[str, mx.array | float],
        operators: Mapping[str, Operator] | None = None,
        *,
        reduce: Callable[[mx.array], mx.array] | None = None,
    ) -> State:
        """End the recording, and give a new state to run the sections on.

        Args:
            values: An array of shape (..., n, k) for each vector variable that needs one, and at
                least one. A number for any scalar variable; the others start at zero.
            operators: For each name, a function of (..., n, k) arrays, or a sparse matrix as a
                `Pattern` and its values.
            reduce: If the rows are one part of several, sums an array over all parts.

        Returns:
            A `State`.
        """
        if self._recording.current is not None:
            raise ValueError("[Recurrence] start cannot be called inside a section.")
        self._recording.started = True
        return State(self._recording, values, operators or {}, reduce)

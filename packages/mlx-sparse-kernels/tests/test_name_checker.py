"""The checker of public names, on a made-up package."""

import textwrap
import types

import public_names
import pytest

SOURCE = """
    __all__ = ["Shape", "area"]

    class _Base:
        def scale(self, factor=2): ...

    class Shape(_Base):
        def __init__(self, sides):
            self.sides = sides

        @property
        def width(self): ...

        def __add__(self, other): ...

    def area(shape, *, exact: bool = True): ...
"""


def package(source):
    module = types.ModuleType("shapes")
    exec(textwrap.dedent(source), vars(module))
    return module


@pytest.fixture
def recorded(tmp_path):
    public_names.record(package(SOURCE), tmp_path / "names")
    return tmp_path / "names"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("area", "_area", r"area\(shape, \*, exact=True\)\s+now missing"),
        ("exact", "precise", "now shapes.area.*precise"),
        ("True", "False", "now shapes.area.*exact=False"),
        ("shape, *,", "*, shape,", r"now shapes.area\(\*"),
        ("scale", "_scale", r"Shape.scale\(factor=2\)\s+now missing"),
        ("self.sides", "self._sides", "was shapes.Shape.sides"),
        ("(self, sides)", "(self, sides, angle)", "now shapes.Shape.__init__.*angle"),
        ("@property", "", r"now shapes.Shape.width\(\)"),
        ("__add__", "_add", "was shapes.Shape.__add__"),
    ],
)
def test_a_removal_or_a_change_fails_even_after_recording(recorded, old, new, message):
    changed = package(SOURCE.replace(old, new))
    public_names.record(changed, recorded)
    with pytest.raises(AssertionError, match=message):
        public_names.check(changed, recorded)


def test_an_addition_fails_until_it_is_recorded(recorded):
    grown = package(SOURCE.replace("@property", "def turn(self): ...\n        @property"))
    with pytest.raises(AssertionError, match=r"Shape.turn.*public_names.py shapes"):
        public_names.check(grown, recorded)
    public_names.record(grown, recorded)
    public_names.check(grown, recorded)


def test_a_leaked_import_fails(recorded):
    with pytest.raises(AssertionError, match=r"\['math'\], which are not in its __all__"):
        public_names.check(package("\n    import math" + SOURCE), recorded)


def test_annotations_and_private_names_are_free_to_change(recorded):
    public_names.check(package(SOURCE.replace("bool", "int").replace("_Base", "_Top")), recorded)


def test_missing_docstrings_are_found():
    documented = package(SOURCE.replace("True): ...", "True): 'Its area.'"))
    missing = set(public_names.undocumented(documented))
    assert missing == {"shapes.Shape", "shapes.Shape.scale", "shapes.Shape.width"}

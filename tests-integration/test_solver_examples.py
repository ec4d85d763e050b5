import pytest
from test_examples import percentages, run_example


@pytest.fixture
def plot(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    yield (path := tmp_path / "plot.png")
    assert path.read_bytes().startswith(b"\x89PNG")


def test_the_conductivity_is_recovered(plot):
    (error,) = percentages(run_example("conductivity.py", "--output", plot), "recovered field")
    assert error < 5


def test_the_rings_become_a_filter(plot):
    run = run_example("ring_resonator.py", "--output", plot)
    assert percentages(run, "in the passband")[0] > 80
    assert percentages(run, "in the stopband")[0] < 5


def test_the_cantilever_stiffens_at_a_fixed_volume(plot):
    run = run_example("topology.py", "--bricks", "16", "2", "8", "--steps", "20", "--output", plot)
    assert percentages(run, "Compliance")[0] < 30
    assert percentages(run, "Volume") == [20]

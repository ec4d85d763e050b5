import io
import os

import numpy as np
import pytest

from mlx_sparse_kernels import files


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "kept"
    path.write_bytes(b"old")

    def fail():
        with files.replacing(path) as file:
            file.write(b"half")
            file.flush()
            assert path.read_bytes() == b"old"
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"old", ["kept"])


def test_replacing_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o600)
    link.symlink_to(real)
    with files.replacing(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_missing_folder_is_reported_under_the_name_given(tmp_path):
    with (
        pytest.raises(FileNotFoundError, match="nowhere/file"),
        files.replacing(tmp_path / "nowhere/file"),
    ):
        pass


def test_a_missing_extra_names_its_package():
    with pytest.raises(ImportError, match=r"\[read\] needs some-package: pip install some-package"):
        files.import_extra("no_such_module.part", "read", "some-package")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_in_any_encoding(encoding, ending):
    assert files.text_lines(f"é{ending}1".encode(encoding)) == ["é", "1"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["1 2"], "promises 2 rows but there are 1. It may be truncated"),
        (["1 2"] * 3, "promises 2 rows but there are 3"),
        (["1 2", "", "3"], "line 7 has 1 values instead of 2"),
        (["1 2 3"] * 2, "line 5 has 3 values"),
        (["1 2", "3 4,5"], "line 6 holds '4,5'"),
    ],
)
def test_bad_rows_are_named(lines, message):
    with pytest.raises(ValueError, match=message):
        files.parse_rows(lines, 2, 2, first_line=5)


def test_an_npy_header_is_held_against_the_size():
    stream = io.BytesIO()
    np.save(stream, np.zeros(10))
    size = stream.tell()
    files.check_npy_size(io.BytesIO(stream.getvalue()), size)
    with pytest.raises(ValueError, match="promises 80 bytes but there are 79"):
        files.check_npy_size(io.BytesIO(stream.getvalue()), size - 1)


def test_parse_table_agrees_with_python(rng):
    numbers = rng.normal(size=600) * 10.0 ** rng.integers(-300, 300, 600)
    cells = [*map(repr, numbers.tolist()), "+1", "-0", "007", ".5", "5.", "1E3", "1e999", "1e-999"]
    cells += ["9007199254740993", "123456789012345678901234567890", "-inf", "NaN"]
    text = "\n\n".join(" \t".join(cells[i : i + 3]) for i in range(0, len(cells), 3))
    assert files.parse_table(text, 3).tobytes() == np.array(list(map(float, cells))).tobytes()


@pytest.mark.parametrize("cell", ["1,5", "1.5.2", "0x10", "1e", "--1", "+-1", "-", "1_0", "é"])
def test_parse_table_names_what_is_no_number(cell):
    with pytest.raises(ValueError, match=r"line 12 holds .*not a number"):
        files.parse_table(f"1 2\n\n3 {cell}\n", 2, first_line=10)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_blocks_of_a_long_file_are_whole_lines(encoding):
    text = "20° and more\n" * 50_000
    blocks = list(files.text_blocks(io.BytesIO(text.replace("\n", "\r\n").encode(encoding))))
    assert len(blocks) > 1
    assert all(block.endswith("\n") for block in blocks)
    assert "".join(blocks) == text


@pytest.mark.parametrize("start", ["%", "% "])
def test_a_block_may_end_within_a_character(start):
    text = start + "é" * 200_000
    assert "".join(files.text_blocks(io.BytesIO(text.encode("utf-8-sig")))) == text

"""KITTI and nuScenes sweeps, and their labels."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ._cloud import Column

SWEEP_COLUMNS = {
    "kitti": ("x", "y", "z", "intensity"),
    "nuscenes": ("x", "y", "z", "intensity", "ring"),
}


def _looks_like(layout: str, data: bytes) -> bool:
    width = len(SWEEP_COLUMNS[layout])
    if len(data) % (4 * width):
        return False
    rows = np.frombuffer(data, "<f4").reshape(-1, width)
    with np.errstate(invalid="ignore"):
        rows = rows[np.isfinite(rows).all(axis=1)]
    # Read with the wrong width, coordinates land in the last columns.
    plausible = np.all(abs(rows) < 1e8) and np.all((rows[:, 3] >= 0) & (rows[:, 3] < 2**16))
    return bool(plausible and np.all(np.isin(rows[:, 4:], np.arange(256))))


def _is_scrambled(layout: str, data: bytes) -> bool:
    """Rows of another width put the same mixture of values into y and into the last column."""
    values, width = np.frombuffer(data, "<f4"), len(SWEEP_COLUMNS[layout])
    if all(len(values) % other for other in (3, 5, 6, 7) if other != width):
        return False
    rows = values.reshape(-1, width)
    y, last = np.sort(rows[np.isfinite(rows).all(axis=1)][:, [1, -1]].T)
    if not len(y) or y[0] < 0:  # the last column has no negative values
        return False
    both = np.r_[y, last]
    gap = abs(np.searchsorted(y, both, "right") - np.searchsorted(last, both, "right")).max()
    return bool(gap < max(0.1 * len(y), 2.5 * len(y) ** 0.5) and gap < len(y))


def sweep_layout(path: Path, data: bytes) -> str:
    """A sweep has no header, so its name, its size and its values must tell."""
    is_text = re.fullmatch(rb"[\t\n\r -~]+", data) is not None
    layouts = [layout for layout in SWEEP_COLUMNS if not is_text and _looks_like(layout, data)]
    named_nuscenes = path.name.lower().endswith(".pcd.bin")
    if named_nuscenes and not layouts and not is_text and len(data) % 20:
        return "nuscenes"  # whose reader reports the truncation
    if len(layouts) == 1 or (layouts and named_nuscenes):
        if _is_scrambled(layouts[-1], data):
            raise ValueError(
                "its values look like rows of another width than a sweep's, such as x, y, z "
                f'alone. Name its float32 values with columns=, or pass format="{layouts[-1]}".'
            )
        return layouts[-1]
    verdict = "could be either KITTI records of 16 bytes or" if layouts else (
        "are truncated, or hold neither KITTI records of 16 bytes nor"
    )  # fmt: skip
    raise ValueError(
        f'its {len(data)} bytes {verdict} nuScenes records of 20. Pass format="kitti" or '
        '"nuscenes", or name its float32 values with columns=.'
        + (' It looks like text, which needs format="text".' if is_text else "")
    )


def read_sweep(data: bytes, names: Sequence[str]) -> list[Column]:
    record = 4 * len(names)
    if len(data) % record:
        raise ValueError(
            f"its {len(data)} bytes are no whole number of {record}-byte records. "
            "It may be truncated."
        )
    return list(zip(names, np.frombuffer(data, "<f4").reshape(-1, len(names)).T, strict=True))


def find_labels(sweep: Path) -> Path | None:
    """The .label file beside a sweep, or in the labels folder beside SemanticKITTI's velodyne."""
    folders = [sweep.parent]
    if sweep.absolute().parent.name.lower() == "velodyne":
        folders += [sweep.absolute().parent.with_name(name) for name in ("labels", "LABELS")]
    choices = (f / f"{sweep.stem}{suffix}" for f in folders for suffix in (".label", ".LABEL"))
    return next((choice for choice in choices if choice.is_file()), None)


def read_labels(path: Path, count: int) -> list[Column]:
    data = path.read_bytes()
    if len(data) == 4 * count:
        label, instance = np.frombuffer(data, "<u2").reshape(-1, 2).T
        return [("label", label), ("instance", instance)]
    if len(data) == count and path.suffix.lower() != ".label":  # nuScenes-lidarseg
        return [("label", np.frombuffer(data, np.uint8))]
    raise ValueError(
        f"its {count} points need {4 * count} bytes of labels, but {path} has {len(data)}."
    )

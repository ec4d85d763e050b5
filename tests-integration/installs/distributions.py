"""The files that the nox sessions and the wheels workflow leave under dist/."""

import sys

from manual import ROOT


def sdist(package):
    (path,) = (ROOT / "dist" / package).glob("*.tar.gz")
    return path


def wheel(package):
    """The one for this Python."""
    folder = ROOT / "dist" / package
    (path,) = [*folder.glob("*-py3-*.whl"), *folder.glob(f"*-cp3{sys.version_info.minor}-*.whl")]
    return path

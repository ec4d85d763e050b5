"""Checks and benchmarks. `uv run nox` runs every check; `uv run nox -l` lists the sessions."""

import platform
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import nox

ROOT = Path(__file__).parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
# In order of dependency.
PACKAGES = ["mlx-sparse-kernels", "mlx-sparse", "mlx-lattice"]
SIMULATOR = ROOT / "shared-metal" / "simulator"
SUITES = [f"packages/{package}/tests" for package in PACKAGES]
PEERS = [
    "klujax==0.5.3",
    "pyamg==5.4.1",
    "pypardiso==0.4.7; sys_platform == 'linux' and platform_machine == 'x86_64'",
    "spconv==2.3.8",
    "torch==2.13.0",
]
PYTEST = ["pytest", "-q", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]

nox.options.default_venv_backend = "uv"

_wheels: dict[str, str] = {}


def build(session: nox.Session, package: str, kind: str, pattern: str) -> str:
    folder = ROOT / "dist" / package
    for stale in folder.glob(pattern):
        stale.unlink()
    # Building in the workspace's environment reuses the objects that `uv run` compiled.
    shared = ["--no-build-isolation"] if package == PACKAGES[0] else []
    session.run_install(
        *("uv", "build", "--quiet", kind, "--package", package, *shared),
        *("--python", sys.executable, "--out-dir", str(folder)),
        external=True,
    )
    (built,) = folder.glob(pattern)
    return str(built)


def sdists(session: nox.Session) -> list[str]:
    return [build(session, package, "--sdist", "*.tar.gz") for package in PACKAGES]


def wheel(session: nox.Session, package: str) -> str:
    """The package's wheel, built once for all sessions of a run."""
    if package not in _wheels:
        _wheels[package] = build(session, package, "--wheel", "*.whl")
    return _wheels[package]


def install(session: nox.Session, package: str, *groups: str) -> None:
    """Install a package with its declared dependencies alone, and these groups of tools."""
    ours = [wheel(session, name) for name in PACKAGES[: PACKAGES.index(package) + 1]]
    session.install(*ours, *nox.project.dependency_groups(PROJECT, *groups))


def test_package(session: nox.Session, package: str) -> None:
    install(session, package, "test")
    # On Linux, MLX runs a C++ compiler for each chain of its own operations that it fuses, which
    # doubles the time. The integration, pythons and lowest sessions leave fusion on.
    quick = ["--no-fusion"] if sys.platform == "linux" else []
    session.run(*PYTEST, *quick, f"packages/{package}/tests", *session.posargs)


@nox.session(venv_backend="none")
def lint(session: nox.Session) -> None:
    """ruff on all Python; clang-format on C++ and Metal."""
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    folders = [ROOT / "packages" / PACKAGES[0] / "csrc", ROOT / "shared-metal"]
    sources = [p for f in folders for p in f.rglob("*") if p.suffix in (".cpp", ".h", ".metal")]
    session.run("clang-format", "--dry-run", "--Werror", *sources, log=False)


@nox.session(venv_backend="none")
def types(session: nox.Session) -> None:
    """Strict mypy on the source."""
    session.run("mypy")


@nox.session
def kernels(session: nox.Session) -> None:
    """The tests of mlx-sparse-kernels, installed alone."""
    test_package(session, "mlx-sparse-kernels")


@nox.session
def sparse(session: nox.Session) -> None:
    """The tests of mlx-sparse, with its declared dependencies."""
    test_package(session, "mlx-sparse")


@nox.session
def lattice(session: nox.Session) -> None:
    """The tests of mlx-lattice, with its declared dependencies."""
    test_package(session, "mlx-lattice")


@nox.session
def integration(session: nox.Session) -> None:
    """All packages together: SciPy, real data, the examples and the manual."""
    install(session, PACKAGES[-1], "test", "reference", "extras", "readers")
    session.run(*PYTEST, "tests-integration", *session.posargs)
    if not session.posargs:
        # The packages' own sessions lack the extra, and so skip these.
        solvers = [
            "mlx-sparse-kernels/tests/ops/test_factor.py",
            "mlx-sparse/tests/linalg/test_direct_solves.py",
        ]
        session.run(*PYTEST, "-k", "suitesparse", *(f"packages/{path}" for path in solvers))


@nox.session
def package(session: nox.Session) -> None:
    """What the sdists and wheels hold, and three kinds of user served from the wheels."""
    files = [*sdists(session), *(wheel(session, name) for name in PACKAGES)]
    session.install(*nox.project.dependency_groups(PROJECT, "package"))
    session.run("twine", "check", "--strict", *files)
    session.run(
        "pytest", "-q", "tests-integration/installs", "-m", "not compiles", *session.posargs
    )


@nox.session
def docs(session: nox.Session) -> None:
    """The manual as a site, in build/site, with warnings as errors."""
    install(session, PACKAGES[-1], "docs")
    session.run("sphinx-build", "--quiet", "--fail-on-warning", "--fresh-env", "docs", "build/site")


def require_simulator(session: nox.Session) -> None:
    try:
        runpy.run_path(str(SIMULATOR / "toolchain.py"))["find_clang"]()
    except LookupError as reason:
        session.skip(str(reason))


@nox.session
def metal(session: nox.Session) -> None:
    """The Metal kernels: planted faults, then every package's tests in the simulator."""
    require_simulator(session)
    install(session, PACKAGES[-1], "test")
    session.run(*PYTEST, SIMULATOR)
    arguments = session.posargs or ["--every-kernel", *SUITES]
    session.run(*PYTEST, "-p", "pytest_metal", *arguments, env={"PYTHONPATH": str(SIMULATOR)})


@nox.session
def gpu_default(session: nox.Session) -> None:
    """The manual and a sample of the tests, with the simulator as MLX's default device."""
    require_simulator(session)
    install(session, PACKAGES[-1], "test", "reference", "extras")
    command = [*PYTEST, "-p", "pytest_metal"]
    environment = {"PYTHONPATH": str(SIMULATOR), "SIMULATE_GPU_DEFAULT": "1"}
    if not session.posargs:
        own = "tests-integration/test_gpu_default.py"
        session.run(*command, "--most-cases=1000", own, env=environment)
    session.run(*command, *(session.posargs or ["--most-cases=4", *SUITES]), env=environment)


@nox.session
def counts(session: nox.Session) -> None:
    """What whole jobs ask of the GPU: waits, launches, multiplies and bytes, against limits."""
    require_simulator(session)
    install(session, PACKAGES[-1])
    session.run("python", SIMULATOR / "counts.py", *session.posargs)


@nox.session(default=False)
def installs(session: nox.Session) -> None:
    """The installs that compile: from an sdist, from a git URL, and by the manual's commands."""
    sdists(session)
    session.install(*nox.project.dependency_groups(PROJECT, "package"))
    session.run("pytest", "-q", "tests-integration/installs", "-m", "compiles", *session.posargs)


@nox.session(default=False, python=["3.11", "3.12", "3.13"])
def pythons(session: nox.Session) -> None:
    """The packages' tests on each Python, installed from the sdists."""
    session.install(*sdists(session), *nox.project.dependency_groups(PROJECT, "test"))
    session.run(*PYTEST, *(session.posargs or SUITES))


@nox.session(default=False, python="3.11")
def lowest(session: nox.Session) -> None:
    """All tests at the lowest declared version of each dependency, extra and build tool."""
    declared = "".join(path.read_text() for path in ROOT.glob("packages/*/pyproject.toml"))
    floors = dict(re.findall(r'"(?!mlx-)([\w-]+)(?:\[\w+\])?>=([\d.]+)', declared))
    pins = Path(session.create_tmp()) / "lowest.txt"
    pins.write_text("".join(f"{name}=={version}\n" for name, version in floors.items()))
    kernels, sparse, lattice = sdists(session)
    # The oldest CMake that we accept, and a pyparsing in which old matplotlib raises no warning.
    session.install("cmake==3.27.*", "pyparsing<3.3")
    session.install(
        *(kernels, f"{sparse}[scipy,plot,suitesparse]", f"{lattice}[io,plot,compression]", "tqdm"),
        *nox.project.dependency_groups(PROJECT, "test", "readers"),
        *("--constraints", str(pins), "--build-constraints", str(pins)),
    )
    session.run(*PYTEST, *(session.posargs or [*SUITES, "tests-integration"]))


@nox.session(default=False)
def viewers(session: nox.Session) -> None:
    """PDAL and PCL open the point clouds that we write. Needs micromamba, and apt-get as root."""
    pdal = ROOT / ".nox" / "pdal"
    if not pdal.exists():
        conda = ("micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge")
        session.run_install(*conda, "--prefix", str(pdal), "libpdal-core", external=True)
    if not shutil.which("pcl_ply2pcd"):
        for step in ["update"], ["install", "--yes", "--no-install-recommends", "pcl-tools"]:
            session.run_install("apt-get", "--quiet", *step, external=True)
    install(session, PACKAGES[-1], "test", "extras", "readers")
    environment = {"PDAL": str(pdal / "bin" / "pdal"), "PROJ_DATA": str(pdal / "share" / "proj")}
    session.run(*PYTEST, "tests-integration/viewers", *session.posargs, env=environment)


@nox.session(default=False, venv_backend="none")
def workflows(session: nox.Session) -> None:
    """actionlint, which must be on the path, on the GitHub workflows."""
    session.run("actionlint")


@nox.session(default=False)
def cross(session: nox.Session) -> None:
    """For Apple silicon, on Linux: link against MLX for macOS, and run NEON under qemu."""
    if not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")):
        session.error("install g++-aarch64-linux-gnu and qemu-user")
    package = ROOT / "packages" / PACKAGES[0]
    required = nox.project.load_toml(package / "pyproject.toml")["project"]["dependencies"]
    mlx, target = next(r for r in required if r.startswith("mlx==")), session.create_tmp()
    session.install(*nox.project.dependency_groups(PROJECT, "cross"))
    session.install(
        *(mlx, "--target", target, "--python-platform", "aarch64-apple-darwin"),
        env={"MACOSX_DEPLOYMENT_TARGET": "14.0"},
    )
    script = package / "tests" / "cross" / "cross_build.py"
    session.run("python", script, "macos", target)
    session.run("python", script, "neon")


@nox.session(default=False)
def sanitize(session: nox.Session) -> None:
    """The kernels' tests under AddressSanitizer and UBSan, and threads under ThreadSanitizer."""
    clang = shutil.which("clang++-19") or shutil.which("clang++")
    if sys.platform != "linux" or clang is None:
        session.error("needs Linux, with clang and its sanitizer runtimes (libclang-rt-dev)")
    flags = [
        *("-O0", "-gline-tables-only", "-DNDEBUG", "-D_GLIBCXX_ASSERTIONS"),
        *("-DSPARSE_ADDRESS_SANITIZER", "-fsanitize=address,undefined", "-shared-libasan"),
        # These two need type information that MLX and Python do not export.
        *("-fno-sanitize=vptr,function", "-fno-sanitize-recover=all"),
    ]
    folder = ROOT / "dist" / "sanitize"
    session.run_install(
        *("uv", "build", "--quiet", "--wheel", "--clear", "--package", PACKAGES[0]),
        *("--no-build-isolation", "--python", sys.executable, "--out-dir", str(folder)),
        *("-Cbuild-dir=build/sanitize", "-Ccmake.build-type=Sanitize", "-Cinstall.strip=false"),
        f"-Ccmake.define.CMAKE_CXX_FLAGS={' '.join(flags)}",
        env={"CXX": clang},
        external=True,
    )
    tools = nox.project.dependency_groups(PROJECT, "test", "extras")
    session.install("--reinstall-package", PACKAGES[0], *folder.glob("*.whl"), *tools)
    runtime = f"-print-file-name=libclang_rt.asan-{platform.machine()}.so"
    environment = {
        "CXX": clang,
        "LD_PRELOAD": subprocess.check_output([clang, runtime], text=True).strip(),
        # Python frees little at exit.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "UBSAN_OPTIONS": "print_stacktrace=1:print_summary=1",
    }
    arguments = session.posargs or [f"packages/{PACKAGES[0]}/tests"]
    # A report goes to the file descriptor, and ends the process before pytest could show it.
    session.run(*PYTEST, "--capture=sys", *arguments, env=environment)


# With pip, whose configuration can point at a CPU build of PyTorch, and kept between runs.
@nox.session(default=False, venv_backend="venv", reuse_venv=True)
def bench(session: nox.Session) -> None:
    """Time each operation against its peers, for the manual. An argument picks some to print."""
    install(session, PACKAGES[-1], "reference", "extras")
    session.install("--force-reinstall", "--no-deps", *_wheels.values())
    session.install(*PEERS)
    harness = {"PYTHONPATH": str(ROOT / "packages" / PACKAGES[0] / "benchmarks")}
    outputs = ROOT / "build" / "bench"
    outputs.mkdir(parents=True, exist_ok=True)
    for script in sorted(ROOT.glob("packages/*/benchmarks/bench_*.py")):
        command = "python", script.relative_to(ROOT), *session.posargs
        print(tables := session.run(*command, env=harness, silent=True, stderr=None), flush=True)
        (outputs / f"{script.stem}.md").write_text(str(tables))
    if not session.posargs:
        session.run("python", "docs/record_benchmarks.py", outputs)

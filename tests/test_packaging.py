"""The wheel holds the whole product, and runs with no PETSc, no SuiteSparse and nowhere to write."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    source = shutil.copytree(ROOT, folder / "source", symlinks=True, ignore=ignored)
    build = ["pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, source]
    subprocess.run([sys.executable, "-m", *build], check=True)
    with zipfile.ZipFile(next(folder.glob("galerkin_solver-*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def files(package):
    folders = (
        Path(folder) for folder, _, _ in os.walk(package, followlinks=True) if "__pycache__" not in folder
    )
    return {path.relative_to(package) for folder in folders for path in folder.glob("*.*") if path.is_file()}


def test_the_wheel_holds_every_file_under_one_name(installed):
    assert files(installed / "galerkin") == files(ROOT / "galerkin")
    assert [path.name for path in installed.iterdir() if path.suffix != ".dist-info"] == ["galerkin"]


def test_the_demo_runs_without_optional_libraries_or_a_kernel_cache(installed, tmp_path):
    blocker = installed / "galerkin" / "kernels" / "__pycache__"
    blocker.touch()  # not even root can make a folder here or below it
    nowhere = {name: str(blocker / "below") for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR")}
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['petsc4py', 'mpi4py', 'sksparse'])); import galerkin; "
        f"assert galerkin.__file__.startswith({str(installed)!r}); from galerkin.cli.main import main; main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", code, "demo", "--side", "250"],
        cwd=tmp_path,
        env=os.environ | nowhere | {"PYTHONPATH": str(installed)},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "Solved 16 of 16 right-hand sides by cg+" in result.stdout
    assert not list(installed.rglob("*.nbi"))

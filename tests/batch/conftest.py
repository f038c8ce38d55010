import csv
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from tests.systems import P


class Study:
    """A folder of inputs with a job list, and the direct solution of each job."""

    def __init__(self, folder):
        self.folder, self.out, self.path = folder, folder / "out", folder / "jobs.csv"
        self.rows, self.exact, self.random = [], {}, np.random.default_rng(0)
        self.environment = dict(os.environ)

    def add(self, name, K=None, f=None, *, matrix=None, **options):
        matrix, rhs = matrix or f"K{len(self.rows)}.npz", f"f{len(self.rows)}.npy"
        if not (self.folder / matrix).exists():
            sp.save_npz(self.folder / matrix, P(6) * self.random.uniform(1, 2) if K is None else K, False)
        K = sp.load_npz(self.folder / matrix)
        f = self.random.standard_normal(K.shape[0]) if f is None else f
        np.save(self.folder / rhs, f)
        if len(f) == K.shape[0] and options.pop("regular", True):
            L = sp.eye_array(len(f)) - K if options.get("fixed_point") else K
            self.exact[name] = spsolve(sp.csc_array(L).astype(np.result_type(f, float)), f).reshape(f.shape)
        self.rows.append({"name": name, "matrix": matrix, "rhs": rhs, **options})
        self.save()
        return self.rows[-1]

    def save(self):
        with open(self.path, "w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list({key: None for row in self.rows for key in row}))
            writer.writeheader()
            writer.writerows(self.rows)

    def hook(self, body):
        """Run `body` on each audit event of the commands started from now on, and of their workers."""
        (self.folder / "hooks").mkdir(exist_ok=True)
        source = f"import os, signal, sys, time\ndef hook(event, args):\n{textwrap.indent(body, '    ')}\n"
        (self.folder / "hooks" / "sitecustomize.py").write_text(source + "sys.addaudithook(hook)\n")
        self.environment |= {"PYTHONPATH": str(self.folder / "hooks"), "PYTHONDONTWRITEBYTECODE": "1"}

    def start(self, *options, prefix=(), **settings):
        command = [*prefix, sys.executable, "-m", "galerkin", "batch", self.path, "-o", self.out, *options]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(list(map(str, command)), env=self.environment, text=True, **pipes, **settings)

    def run(self, *options, **settings):
        with self.start(*options, **settings) as process:
            try:
                output, errors = process.communicate(timeout=240)
            finally:
                process.terminate()
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def summary(self):
        with open(self.out / "summary.csv", newline="", encoding="utf-8") as file:
            return {row["name"]: row for row in csv.DictReader(file)}

    def statuses(self):
        return {name: row["status"] for name, row in self.summary().items()}

    def assert_solved(self, names=None):
        for name in self.exact if names is None else names:
            x, exact = np.load(self.out / f"{name}.npy"), self.exact[name]
            assert x.shape == exact.shape
            assert np.linalg.norm(x - exact) <= 1e-6 * np.linalg.norm(exact)


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)

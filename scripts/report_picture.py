"""Draw docs/report.png: the report's page for a convection-diffusion problem, as Chromium shows it."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import galerkin as gk

SIDE = 300


def main(picture: Path) -> None:
    """Report on x = Ax + b, the Jacobi form of upwind differences with a vortex."""
    x, y = (np.indices((SIDE, SIDE)).reshape(2, -1) + 1) / (SIDE + 1)
    wind = np.sin(np.pi * x) * np.cos(np.pi * y), -np.cos(np.pi * x) * np.sin(np.pi * y)
    eye, links, diagonal = sp.eye_array(SIDE), 0, 0
    for axis, speed in enumerate(wind):
        for sign in (1, -1):
            step, rate = sp.eye_array(SIDE, k=-sign), 1 + 0.2 * np.maximum(sign * speed, 0)
            links += sp.diags_array(rate) @ (sp.kron(eye, step) if axis else sp.kron(step, eye))
            diagonal += rate
    A = sp.diags_array(0.9999 / diagonal) @ links
    report = gk.report(gk.FixedPoint(A), "hats:144", coordinates=np.c_[x, y], columns=64)
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        page.write_text(replace(report, name="vortex.mtx").to_html(), "utf-8")
        options = "--headless --no-sandbox --disable-background-networking --hide-scrollbars --window-size=1120,1070"
        files = f"--user-data-dir={folder}", f"--screenshot={picture}", page.as_uri()
        subprocess.run(["chromium", *options.split(), *files], check=True, capture_output=True)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1] / "docs" / "report.png").resolve())

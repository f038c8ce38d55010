"""Run under mpiexec: `galerkin ARGUMENTS`, with the fault that FAULT names in the solve of some ranks."""

import os
import signal
import sys
import time

from galerkin.cli.main import main
from galerkin.errors import InputError
from galerkin.launch import launch

FAULT, RANK = os.environ["FAULT"], launch().rank


def faulty(solve):
    def solve_or_fail(*arguments, **options):
        if FAULT == "bug" and RANK == 1:
            raise ZeroDivisionError("a planted fault")
        if FAULT == "input" and RANK > 0:
            raise InputError("a planted fault")
        if FAULT == "killed" and RANK == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        if "columns" in sys.argv:
            time.sleep(600)  # long work that does not communicate
        return solve(*arguments, **options)

    return solve_or_fail


if __name__ == "__main__":
    from galerkin.api import splitting

    splitting.solve = faulty(splitting.solve)
    main()

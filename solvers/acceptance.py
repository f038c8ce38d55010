"""What "solved" means, for every method alike.

With τ = max(rtol, atol/‖f‖, 1e-15), a column is accepted when its estimated relative error is at
most √τ and its recomputed residual is within τ of f, both as given and with the rows scaled.
Where rounding keeps the residual from getting there, refinement with a compensated residual
must show the error itself to be within τ.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from galerkin.backends import Array
from galerkin.core.norms import UNIT_ROUNDOFF
from galerkin.errors import SingularError
from galerkin.kernels.blocks import WIDEST, copy_into, new_block, width_for
from galerkin.solvers.method import Abandoned, Goal, Method
from galerkin.solvers.probes import Probes

Review = Callable[[int, float], None]

_UNLIMITED = 2**60


class Unverifiable(Abandoned):
    """The method could not solve the probes, so its answers cannot be judged by them."""


class Block:
    """Columns that are solved together. Probes that are still wanted can ride after them.

    Arrays have one entry for each column of the padded block. `count` of those are the caller's.
    """

    def __init__(self, probes: Probes, f: Array, *, ride: int, spent: "Block | None" = None) -> None:
        """`ride` counts the probes. A `spent` block gives up its arrays, since fresh pages are slow."""
        self.probes, self.system, self.count = probes, probes.system, f.shape[1]
        used = self.count + ride
        width = width_for(used) if self.system.compiled and used <= WIDEST else used
        self.f: Array
        self.x: Array
        self.r: Array
        if spent and spent.f.shape == f.shape == (len(f), width) and spent.f.dtype == f.dtype:
            self.f, self.x, self.r = spent.f, spent.x, spent.r
            copy_into(self.x, np.broadcast_to(np.zeros(width), f.shape))
        else:
            self.f, self.x, self.r = (new_block(len(f), width, f.dtype) for _ in range(3))
        copy_into(self.f[:, : self.count], f)
        self.riders = slice(self.count, used) if ride else None
        if ride:
            copy_into(self.f[:, self.riders], probes.right_hand_sides(ride))
        self.own = np.arange(width) < self.count
        self.fresh = True  # x is still zero
        self.now = self.given = self.system.residual(self.f, None, self.r)
        self.iterations = np.zeros(width, int)
        self.estimate = np.full(width, np.inf)
        self.left = np.zeros(width)  # the errors by the method's own account, which steadies a low estimate
        self.accepted, self.refined = np.zeros(width, bool), np.zeros(width, bool)

    def aim(self, tau: Array, maxiter: int | None, tighten: float) -> None:
        """Set each column's τ. Methods aim `tighten` times lower than that, but need not get there."""
        self.tau, self.tighten = np.ones(len(self.own)), np.where(self.own, 0.9 * tighten, 0.9)
        self.tau[: self.count] = tau
        self.plain, self.scaled = self.tau * self.given.plain, self.tau * self.given.scaled
        if self.riders:
            self.plain[self.riders], self.scaled[self.riders] = self.probes.targets(
                self.riders.stop - self.count
            )
        self.limit = np.full(len(self.own), min(maxiter or _UNLIMITED, _UNLIMITED))
        self.accepted = self.given.plain == 0
        self.estimate[self.accepted] = 0

    def start_from(self, guess: Array | None) -> None:
        """Begin at a guess, except where it is so bad that its rounding would swamp the answer."""
        if guess is not None:
            copy_into(self.x[:, : self.count], guess)
        if self.riders and self.probes.guess is not None:
            copy_into(self.x[:, self.riders], self.probes.guess)
        elif guess is None:
            return
        self._measure()
        self._revert(~(self.now.scaled <= 1e6 * self.given.scaled) | self.accepted, None)

    def settle(self, method: Method, review: Review, adjoint: bool) -> None:
        """Improve and judge until every column is accepted or out of iterations. Otherwise raise `Abandoned`."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            self._iterate(method, review, adjoint)
            if self.probes.wanted and self.riders and (self.iterations >= self.limit)[self.riders].any():
                if not (self.own & ~self.accepted & (self._shortfall() <= 1)).any():
                    return
                self.limit[self.riders] = _UNLIMITED  # some column only waits to be judged
                self._iterate(method, review, adjoint)
            if self.probes.wanted and self.riders:
                raise Unverifiable(
                    "it could not solve for a random right-hand side, so its errors cannot be judged"
                )
            if (doubtful := self._unfinished()).any():
                self._refine(np.flatnonzero(doubtful), method, review, adjoint)
        if (stuck := self._unfinished()).any():
            self._refuse_noise(np.flatnonzero(stuck))
            raise Abandoned(
                f"rounding stalled it; the attainable rtol is about {self._attainable(stuck):.0e}"
            )

    def _unfinished(self) -> Array:
        return self.own & ~self.accepted & (self.iterations < self.limit)

    def _attainable(self, columns: Array) -> float:
        return float(
            np.fmax(2 * self._shortfall() * self.tau, (self.probes.margin * self.estimate) ** 2)[
                columns
            ].max()
        )

    def _measure(self) -> None:
        self.fresh = False
        self.now = self.system.residual(self.f, self.x, self.r, self.probes.projections)

    def _revert(self, columns: Array, earlier: Array | None) -> None:
        if columns.any() and (self.now.size[columns] != 0).any():
            self.x[:, columns] = 0 if earlier is None else earlier[:, columns]
            self._measure()

    def _shortfall(self) -> Array:
        """Return the factor by which each residual misses its tolerance."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(
                self.now.plain == 0, 0, np.maximum(self.now.plain / self.plain, self.now.scaled / self.scaled)
            )

    def _judge(self, method: Method) -> tuple[Array, Array]:
        """Accept what passes in plain double precision. Return by what factors residuals and estimates miss."""
        probes, shortfall = self.probes, self._shortfall()
        if self.riders and probes.wanted and (shortfall[self.riders] <= 1).all():
            method.release()  # the next block will be of another width, if there is one
            probes.adopt(self.x[:, self.riders])
            if self.system.compiled:
                self._measure()
            else:
                self.now = replace(self.now, probed=self.system.probe(self.r, probes.projections))
        if probes.gain == np.inf:
            return shortfall, np.zeros(len(shortfall))
        judged, allowed = self.own & ~self.accepted, np.sqrt(self.tau) / self.probes.margin
        self.estimate[judged] = np.maximum(probes.error(self.now) / self.now.size, UNIT_ROUNDOFF)[judged]
        noise = UNIT_ROUNDOFF * self.system.spread  # in the residual, as a share of ‖x‖
        clear = (noise * probes.gain <= allowed) & (noise * self.now.size <= 0.1 * self.given.scaled)
        passed = judged & clear & (shortfall <= 1) & (self.estimate <= allowed)
        self.accepted |= passed
        self.estimate[passed] = np.fmax(self.estimate, np.minimum(self.left / self.now.size, allowed))[passed]
        return shortfall, np.where(judged & clear & (shortfall < 1e3), self.estimate / allowed, 0)

    def _iterate(self, method: Method, review: Review, adjoint: bool) -> None:
        """Improve the columns that miss, for as long as their residuals keep halving."""
        before = np.full(len(self.own), np.inf)
        while True:
            shortfall, excess = self._judge(method)
            going = ((shortfall > 1) | (excess > 1)) & (shortfall < 0.5 * before)
            going &= ~self.accepted & (self.iterations < self.limit)
            if not going.any():
                return
            before[going] = shortfall[going]
            deeper = np.where(excess > 1, np.maximum(0.5 / excess, 1e-8), np.inf)
            goal = Goal(
                np.fmin(self.tighten * self.plain, deeper * self.now.plain),
                np.fmin(self.tighten * self.scaled, deeper * self.now.scaled),
                np.where(going, self.limit - self.iterations, 0),
                np.zeros(len(going), int),
                review,
                self.left,
            )
            earlier, best = None if self.fresh else self.x.copy(), self.now.scaled
            try:
                method.improve(self.x, self.r, goal, adjoint)
                best = np.full(len(best), np.inf)
            finally:
                self.iterations += goal.spent
                self._measure()
                self._revert(~(np.isfinite(self.now.scaled) & (self.now.scaled <= best)), earlier)

    def _refine(self, columns: Array, method: Method, review: Review, adjoint: bool) -> None:
        """Correct by solving for compensated residuals. Each correction measures the error before it."""
        system, probes, last = self.system, self.probes, np.full(len(columns), np.inf)
        while len(columns):
            exact = system.exact_residual(self.f[:, columns], self.x[:, columns])
            if exact is None:
                return
            r, tau, size = (
                np.ascontiguousarray(probes.in_range(exact)),
                self.tau[columns],
                self.now.size[columns],
            )
            start, d = system.measure(r), np.zeros(r.shape, r.dtype)
            if not np.isfinite(start.scaled).all():
                return
            fall = np.nan_to_num(tau * size / (self.probes.margin * probes.gain * start.scaled)).clip(
                1e-10, 1e-2
            )
            spent = np.zeros(len(columns), int)
            goal = Goal(
                fall * start.plain,
                fall * start.scaled,
                (self.limit - self.iterations)[columns],
                spent,
                review,
            )
            method.improve(d, r.copy(), goal, adjoint)
            self.iterations[columns] += spent
            rest = system.residual(r, d, np.empty_like(r), probes.projections)
            error = (rest.size + (0 if probes.hopeless else probes.error(rest))) / size
            better = error < 0.7 * last
            self.x[:, columns[better]] += d[:, better]
            self._measure()
            self.estimate[columns[better]] = np.maximum(error[better], UNIT_ROUNDOFF)
            # With no probes, a small correction could be a slow one: only one far below τ is believed.
            proven = error <= (np.maximum(1e-3 * tau, 4 * UNIT_ROUNDOFF) if probes.hopeless else tau)
            small = (self._shortfall()[columns] <= 1) & (
                proven if probes.hopeless else error <= np.sqrt(tau) / self.probes.margin
            )
            done = small | proven
            self._refuse_noise(columns[done])
            self.accepted[columns[done]], self.refined[columns[done & ~small]] = True, True
            going = better & self._unfinished()[columns]
            columns, last = columns[going], error[going]

    def _refuse_noise(self, columns: Any) -> None:
        """Rounding can make a singular matrix regular. Its solution is then so large that it means nothing."""
        if (
            len(columns)
            and (self.system.rounding(self.x[:, columns]) > 0.1 * self.given.scaled[columns]).any()
        ):
            raise SingularError(
                "the matrix is singular to working precision: the solution is so large that rounding it changes Kx "
                "by more than a tenth of f. Look for a missing boundary condition or a repeated equation."
            )

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator, spsolve

import galerkin as gk
from tests.systems import P, T


def rod(n, parts):
    """The stiffness of each part of a rod that is held at both ends."""
    D = sp.eye_array(n + 1, n) - sp.eye_array(n + 1, n, k=-1)
    owner = np.arange(n + 1) * parts // (n + 1)
    return [sp.csr_array(D.T @ sp.diags_array(1.0 * (owner == part)) @ D) for part in range(parts)]


def plate(m):
    """Diffusion, convection and reaction."""
    drift = sp.kron(sp.eye_array(m), sp.eye_array(m) - sp.eye_array(m, k=-1), format="csr")
    return [P(m), drift / m, sp.eye_array(m * m, format="csr") / m**2]


def dense(terms, theta):
    return sum(weight * term.toarray() for weight, term in zip(theta, terms, strict=True))


def test_a_rod_of_three_parts_needs_five_vectors():
    """Under a uniform load the solution is a parabola on each part, and is continuous: 3 + 2 dimensions."""
    terms, f, random = rod(50, 3), np.ones(50), np.random.default_rng(0)
    family = gk.Family(terms, f)
    training = family.train(random.uniform(0.1, 10, (40, 3)), rtol=1e-10)
    assert training.dimension == len(training.chosen) == 5
    assert training.residual_estimates[0] == pytest.approx(1) and training.residual_estimates[-1] < 1e-10
    assert family.basis.shape == (50, 5) and np.linalg.cond(family.basis) < 3
    mu = [50, 0.01, 3]
    np.testing.assert_allclose(family.project(mu).x, np.linalg.solve(dense(terms, mu), f), rtol=1e-8)


@pytest.mark.parametrize("test", ["galerkin", "least-squares"])
@pytest.mark.parametrize("shift", [1, 1j])
def test_a_query_is_the_projection_of_the_assembled_system(test, shift):
    terms, loads = plate(9), np.random.default_rng(1).standard_normal((81, 2))
    family = gk.Family(
        terms,
        loads,
        coefficients=lambda t: [1, t, shift * t * t],
        rhs_coefficients=lambda t: [1, np.sin(t)],
        test=test,
    )
    assert family.train(np.linspace(0, 9, 30), rtol=0, max_dimension=6).dimension == 6
    K, f, Phi = dense(terms, [1, 2.5, shift * 6.25]), loads @ [1, np.sin(2.5)], family.basis
    np.testing.assert_allclose(family.matrix(2.5).toarray(), K)
    found = pickle.loads(pickle.dumps(family.project(2.5)))
    residual = np.linalg.norm(f - K @ found.x) / np.linalg.norm(f)
    if test == "galerkin":
        np.testing.assert_allclose(
            found.coefficients, np.linalg.solve(Phi.conj().T @ K @ Phi, Phi.conj().T @ f)
        )
    else:
        assert residual < 1.05 * np.linalg.norm(
            f - K @ Phi @ np.linalg.lstsq(K @ Phi, f)[0]
        ) / np.linalg.norm(f)
    assert found.residual == pytest.approx(residual) and found.projected_system == "invertible"
    assert 0.999 * residual <= found.residual_estimate < 1.3 * residual
    np.testing.assert_allclose(family.solve(2.5).x, np.linalg.solve(K, f), rtol=1e-6)
    x = found.x.copy()
    earlier = family.project(2.5)
    family.train(np.linspace(0, 9, 30), rtol=0, max_dimension=12)
    np.testing.assert_allclose(earlier.x, x)


def test_the_sketched_estimate_follows_the_residual_far_below_the_square_root_of_rounding():
    family = gk.Family(plate(50), np.ones(2500), coefficients=lambda t: [1, t, 1])
    for rtol in (1e-3, 1e-10):
        family.train(np.linspace(0, 5, 60), rtol=rtol)
        for t in (0.13, 2.71, 4.99):
            found = family.project(t)
            assert 0.85 < found.residual_estimate / found.residual < 1.3 and found.residual < 2 * rtol


def test_a_query_multiplies_by_no_term():
    products = []

    def counted(K):
        return LinearOperator(K.shape, lambda x: products.append(1) or K @ x, lambda x: K.T @ x, dtype=float)

    terms = rod(30, 2)
    family = gk.Family([counted(terms[0]), aslinearoperator(terms[1])], np.ones(30))
    family.train([(1, 1), (1, 5), (4, 1), (1, 2)])
    products.clear()
    found = family.project((2, 3))
    np.testing.assert_allclose(found.x, spsolve(2 * terms[0] + 3 * terms[1], np.ones(30)), rtol=1e-6)
    assert not products
    assert found.residual < 1e-6 and products


def test_a_penalty_row_does_not_hide_the_others():
    K, f = sp.lil_array(T(40)), np.ones(40)
    K[0, 0] = f[0] = 1e12
    family = gk.Family([K, sp.eye_array(40)], f, coefficients=lambda t: [1, t])
    family.train(np.geomspace(0.01, 1, 30), rtol=1e-7)
    np.testing.assert_allclose(
        family.project(0.05).x, np.linalg.solve(K.toarray() + 0.05 * np.eye(40), f), rtol=1e-4
    )


def test_a_missed_tolerance_raises_and_keeps_the_basis():
    terms = plate(8)
    family = gk.Family(terms, np.ones(64), coefficients=lambda t: [1, t, 0])
    terms[0].data[:] = 0
    with pytest.raises(gk.ConvergenceError, match="Raise max_dimension") as caught:
        family.train(range(20), max_dimension=2)
    assert caught.value.solution.dimension == family.dimension == 2
    with pytest.raises(gk.ConvergenceError, match="do not help"):
        family.train(range(20), rtol=1e-19)
    assert family.project(3.5).residual < 1e-9


def test_a_singular_projection_is_refused_but_the_full_system_is_solved():
    family = gk.Family([np.eye(2), np.array([[0.0, 1], [1, 0]])], [1.0, 0])
    family.train([(1, 0)])
    with pytest.raises(gk.SingularError, match="least-squares"):
        family.project((0, 1))
    np.testing.assert_allclose(family.solve((0, 1)).x, [0, 1])
    family.train([(0, 1)])
    np.testing.assert_allclose(family.project((0, 1)).x, [0, 1])


@pytest.mark.parametrize("scale", [0, 1e-170, 1e170])
def test_loads_of_any_size(scale):
    terms = rod(20, 2)
    family = gk.Family(terms, np.full(20, float(scale)))
    family.train([(1, 1), (1, 5), (4, 1), (1, 2)])
    np.testing.assert_allclose(
        family.project((2, 3)).x, scale * np.linalg.solve(dense(terms, (2, 3)), np.ones(20))
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gk.Family(T(3), np.ones(3)), "a list of matrices"),
        (lambda: gk.Family([], np.ones(3)), "one or more terms"),
        (lambda: gk.Family([T(3), T(4)], np.ones(3)), "one shape"),
        (lambda: gk.Family([T(3), T(3) * np.nan], np.ones(3)), "term 1"),
        (lambda: gk.Family([T(3)], np.ones((3, 2))), "rhs_coefficients"),
        (lambda: gk.Family([T(3)], np.ones(3), coefficients=[1]), "functions"),
        (lambda: gk.Family([T(3)], np.ones(3)).project(1), "call train"),
        (lambda: gk.Family([T(3)], np.ones(3)).train([]), "one or more parameters"),
        (lambda: gk.Family([T(3)], np.ones(3)).train([(1, 2)]), "needs 1 coefficients"),
        (lambda: gk.Family([T(3)], np.ones(3)).solve(np.inf), "inf"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(gk.InputError, match=message):
        call()

from fractions import Fraction

import mpmath
import numpy as np
import pytest
import scipy.sparse as sp

import galerkin as gk
from galerkin import markov
from tests.markov.models import birth_death, dense_law, ergodic, queue, random_rows
from tests.oracle import dense


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ten_tenths_are_a_row(dtype):
    P = np.full((10, 10), 0.1, dtype)
    assert markov.stationary(P) == pytest.approx(np.full(10, 0.1), 1e-14)
    assert markov.evaluate(P, 1.0, discount=0.9999).values == pytest.approx(np.full(10, 1e4), 1e-11)
    assert np.isinf(markov.shortest_path(P).values).all()


@pytest.mark.parametrize(
    ("P", "words"),
    [
        ([[1, 0], [0.5, 0.4]], "row 1 .* sums to 0.9,"),
        ([[0.9, 0.5], [0.1, 0.5]], "transpose"),
        ([[1.5, -0.5], [0, 1]], "-0.5 at row 0, column 1"),
        ([[np.nan, 1], [0, 1]], "nan at row 0"),
        ([[1j, 1], [0, 1]], "complex"),
        ([[1, 0]], "square"),
        (np.zeros((0, 0)), "empty"),
        ([[0, 0], [0, 1]], "row 0 .* sums to 0,"),
    ],
)
def test_a_bad_matrix_is_refused_by_name(P, words):
    for call in (markov.stationary, markov.classes, lambda P: markov.evaluate(P, 1, discount=0.5)):
        with pytest.raises(gk.InputError, match=words):
            call(P)


def test_a_stored_zero_does_not_join_two_closed_classes():
    P = sp.csr_array(([1.0, 0, 0, 1], [0, 1, 0, 1], [0, 2, 4]))
    with pytest.raises(gk.InputError, match="2 closed classes"):
        markov.stationary(P)
    assert markov.stationary_laws(P).toarray().tolist() == [[1, 0], [0, 1]]
    assert P.data.tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("seed", range(40))
def test_classes_periods_and_laws_match_powers_of_the_matrix(seed):
    n = 3 + seed % 12
    P = dense(random_rows(n, n, 1, seed))
    P[::3] = dense(random_rows(n, n, 2, seed + 1))[::3]
    powers = np.array([np.linalg.matrix_power(P, m) > 0 for m in range(3 * n)])
    reach, found = powers.any(axis=0), markov.classes(P)
    assert ((found.labels[:, None] == found.labels) == (reach & reach.T)).all()
    assert (found.recurrent == (reach <= reach.T).all(axis=1)).all()
    assert found.periods[found.labels].tolist() == [
        np.gcd.reduce(np.flatnonzero(powers[:, i, i])) for i in range(n)
    ]
    limit = np.linalg.matrix_power((P + np.eye(n)) / 2, 4096)
    laws = [limit[found.states(label)[0]] for label in np.flatnonzero(found.closed)]
    assert markov.stationary_laws(P).toarray() == pytest.approx(np.array(laws), abs=1e-11)

    g = np.random.default_rng(seed).standard_normal(n)
    average = markov.average_reward(P, g)
    assert average.gain == pytest.approx(limit @ g, abs=1e-10) and average.absolute_error_bound < 1e-9
    assert average.bias == pytest.approx(np.linalg.solve(np.eye(n) - P + limit, g - limit @ g), abs=1e-8)

    stopped = P.copy()
    stopped[:2] = np.eye(n)[:2]
    chances = markov.reachability(P, [0], avoid={1})
    assert chances.values == pytest.approx(np.linalg.matrix_power(stopped, 4096)[:, 0], abs=1e-11)
    assert chances.absolute_error_bound < 1e-9


@pytest.mark.parametrize("n", [2, 3000])
def test_a_periodic_chain_has_its_law(n):
    P = sp.eye_array(n, k=1) + sp.eye_array(n, k=1 - n)
    assert markov.stationary(P) == pytest.approx(np.full(n, 1 / n), 1e-12)
    assert markov.classes(P).periods.tolist() == [n]


@pytest.mark.parametrize(("n", "flipped"), [(390, False), (1500, True), (100_000, False)])
def test_a_queue_is_right_in_every_entry_until_its_tail_underflows(n, flipped):
    xi = markov.stationary(queue(n, 0.5, 0.05))[::-1] if flipped else markov.stationary(queue(n, 0.05, 0.5))
    assert xi[:180] == pytest.approx(0.9 * 0.1 ** np.arange(180), rel=1e-11, abs=0)
    assert xi.min() > 0 and xi[250:].max() < 1e-199


def test_two_deep_wells_get_their_true_shares():
    heights = 60 * np.sin(np.linspace(0, np.pi, 2001)) + np.linspace(0, 1, 2001)
    rises = np.diff(heights)
    xi = markov.stationary(birth_death(0.4 * np.exp(-rises / 2), 0.4 * np.exp(rises / 2)))
    assert xi == pytest.approx(np.exp(-heights) / np.exp(-heights).sum(), rel=1e-10, abs=0)


@pytest.mark.parametrize("n", [20, 300])
def test_blocks_joined_below_rounding_get_their_true_shares(n):
    block = ergodic(n, successors=8)
    P = sp.block_diag([block, block]).tolil()
    P[0, n], P[n, 0] = 1e-18, 3e-18
    assert markov.stationary(P) == pytest.approx(np.kron([0.75, 0.25], dense_law(block)), 1e-9)


def test_large_blocks_joined_below_rounding_are_refused():
    P = sp.block_diag([ergodic(1100, successors=8)] * 2).tolil()
    P[0, 1100], P[1100, 0] = 1e-15, 3e-15
    with pytest.raises(gk.SingularError, match="nearly splits"):
        markov.stationary(P)


def test_two_queues_side_by_side_have_the_product_law():
    one, other = queue(60, 0.3, 0.4), queue(70, 0.5, 0.1)
    P = (sp.kron(one, sp.eye_array(70)) + sp.kron(sp.eye_array(60), other)) / 2
    exact = np.kron(0.75 ** np.arange(60), 0.2 ** np.arange(69, -1, -1))
    assert markov.stationary(P) == pytest.approx(exact / exact.sum(), rel=1e-8, abs=0)


def test_visits_found_by_iteration_are_a_norm_in_which_the_chain_does_not_expand():
    n = 30_000
    outward = random_rows(n, n, 3)
    outward = sp.diags_array(np.where(np.arange(n) % 2, 1e-6, 1e-12)) @ outward
    P = outward + 0.5 * sp.eye_array(n)
    counts = markov.visit_counts(P, 0)
    assert counts[0] == pytest.approx(2) and (counts @ P <= counts * (1 + 1e-6)).all()


def test_a_large_fast_chain_has_its_law_and_bias():
    P, g = ergodic(1000, 0, 5), np.random.default_rng(0).random(1000)
    xi, found = dense_law(P), markov.average_reward(P, g)
    assert np.abs(found.gain - xi @ g).max() <= found.absolute_error_bound < 1e-11
    assert found.bias == pytest.approx(np.linalg.solve(np.eye(1000) - P + xi, g - xi @ g), abs=1e-10)


def test_many_small_classes_and_one_large():
    small = np.array([[0.5, 0.5, 0], [0, 0.75, 0.25], [1, 0, 0]])
    laws = markov.stationary_laws(sp.block_diag([sp.kron(sp.eye_array(20_000), small), ergodic(900, 1, 5)]))
    assert laws.shape == (20_001, 60_900)
    assert laws.data[:60_000] == pytest.approx(np.tile([2 / 7, 4 / 7, 1 / 7], 20_000))
    assert laws.data[60_000:] == pytest.approx(dense_law(ergodic(900, 1, 5)), 1e-9)


@pytest.mark.parametrize("name", ["bcspwr10.mtx", "t60k.mtx"])
def test_a_walk_on_a_graph_is_in_proportion_to_the_degrees(data, name):
    graph = gk.read_matrix(data / "markov" / name)
    degrees = graph.sum(axis=1)
    assert markov.stationary(sp.diags_array(1 / degrees) @ graph) == pytest.approx(
        degrees / degrees.sum(), 1e-7
    )


def test_a_web_graph_has_a_law_for_each_closed_class(data):
    graph = gk.read_matrix(data / "markov" / "cs-stanford.mat")
    graph = graph + sp.diags_array((graph.sum(axis=1) == 0).astype(float))
    P = sp.diags_array(1 / graph.sum(axis=1)) @ graph
    laws = markov.stationary_laws(P)
    assert laws.shape[0] == markov.classes(P).closed.sum() > 1000
    assert abs(laws @ P - laws).max() < 1e-13 and laws.sum(axis=1) == pytest.approx(1)


def test_crowds_gives_its_published_probability(data):
    targets = gk.read_vectors(data / "markov" / "crowds_targets.txt")
    found = markov.reachability(gk.read_matrix(data / "markov" / "crowds.mtx"), targets)
    assert found.values[0] == pytest.approx(0.332880, abs=1e-6) and found.absolute_error_bound < 1e-9


@pytest.mark.parametrize("n", [10, 4000])
def test_gamblers_ruin(n):
    P, i = queue(n + 1, 0.5, 0.5), np.arange(n + 1)
    chances, steps = markov.reachability(P, [n], avoid=[0]), markov.shortest_path(P, targets=[0, n])
    assert np.abs(chances.values - i / n).max() <= chances.absolute_error_bound < 1e-6
    assert np.abs(steps.values - i * (n - i)).max() <= steps.absolute_error_bound < 1e-6 * n * n
    assert np.asarray(markov.reachability(P, i == 0)).tolist() == [1] * (n + 1)


def test_a_total_is_infinite_only_where_the_chain_may_pay_for_ever():
    P = np.array([[0, 0.5, 0.5, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0.5, 0, 0.5]])
    assert markov.shortest_path(P, targets=[1]).values == pytest.approx([np.inf, 0, np.inf, 2])
    assert markov.shortest_path(P, [3, 0, 0, 1]).values == pytest.approx([3, 0, 0, 2])
    with pytest.raises(gk.InputError, match="state 0 .* both signs"):
        markov.shortest_path(P, [0, 1, -1, 0])
    with pytest.raises(gk.InputError, match="mask"):
        markov.reachability(P, [0, 1, 0, 0])
    with pytest.raises(gk.InputError, match="holds 4 at place 0"):
        markov.reachability(P, [4])


def test_a_state_that_is_rarely_left_loses_no_digits():
    steps = markov.shortest_path([[1 - 1e-13, 1e-13], [0, 1]], targets=[1])
    assert abs(Fraction(steps.values[0]) - 1 / Fraction(1e-13)) <= steps.absolute_error_bound < 1


@pytest.mark.parametrize("discount", [0, 0.5, 0.999, 1 - 1e-9])
def test_the_discounted_bound_holds_against_fifty_digits(discount):
    P, g = dense(ergodic(12)), np.random.default_rng(0).random(12)
    found = markov.evaluate(P, g, discount=discount)
    with mpmath.workdps(50):
        exact = mpmath.lu_solve(mpmath.eye(12) - discount * mpmath.matrix(P.tolist()), g.tolist())
        assert max(abs(x - y) for x, y in zip(exact, found.values, strict=True)) <= found.absolute_error_bound
    assert found.absolute_error_bound < 1e-14 / (1 - discount) ** 2


def test_visit_counts_and_exploration_weights():
    P, other = dense(ergodic(15)), dense(ergodic(15, 1))
    assert markov.exploration_weights(P, other, follow=0.8) == pytest.approx(dense_law(0.8 * P + 0.2 * other))
    ended = P * (np.arange(15) != 3)[:, None]
    assert markov.visit_counts(P, 5, terminal=[3]) == pytest.approx(np.linalg.inv(np.eye(15) - ended)[5])
    assert markov.visit_counts(P, discount=0.9) == pytest.approx(
        np.linalg.inv(np.eye(15) - 0.9 * P).mean(axis=0)
    )
    assert markov.visit_counts(np.eye(4, k=-1), 1).tolist() == [1, 1, 0, 0]
    with pytest.raises(gk.InputError, match="never ends"):
        markov.visit_counts(P, 0)

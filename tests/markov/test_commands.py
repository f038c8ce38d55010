import json

import numpy as np
import pytest
from typer.testing import CliRunner

import galerkin as gk
from galerkin.cli.main import app
from tests.markov.models import dense_law, ergodic, multistep, optimal_values, random_rows

P, CHAIN, REWARDS = random_rows(30, 10, 3), ergodic(10), np.random.default_rng(0).random((10, 3))


@pytest.fixture
def call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gk.write_matrix("P.mtx", P)
    gk.write_matrix("chain.npz", CHAIN)
    gk.write_vectors("rewards.csv", REWARDS)
    gk.write_vectors("g.txt", REWARDS[:, 0])
    gk.write_vectors("targets.txt", np.array([3, 4]))
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


def test_mdp_writes_values_and_a_policy(call, run):
    done = run(
        *["mdp", "P.mtx", "rewards.csv", "--discount", "0.9", "-o", "v.npy", "--policy", "a.csv", "--json"]
    )
    values, exact = np.load("v.npy"), optimal_values(P, REWARDS, 0.9)
    assert np.abs(values - exact).max() <= json.loads(done.stdout)["absolute_error_bound"] <= 1e-6
    assert (gk.read_vectors("a.csv") == (REWARDS + 0.9 * (P @ exact).reshape(10, 3)).argmax(axis=1)).all()
    assert "at most" in call("mdp P.mtx rewards.csv --discount 0.9 --costs -o v.npy").stdout
    assert -np.load("v.npy") == pytest.approx(optimal_values(P, -REWARDS, 0.9), abs=1e-6)


def test_mdp_takes_a_list_of_pairs(call):
    gk.write_vectors("pairs.csv", np.column_stack(np.divmod(np.arange(30), 3)))
    gk.write_vectors("flat.npy", REWARDS.ravel())
    call("mdp P.mtx flat.npy --pairs pairs.csv --discount 0.9 -o v.npy")
    assert np.load("v.npy") == pytest.approx(optimal_values(P, REWARDS, 0.9), abs=1e-6)


def test_chain_describes_evaluates_and_reports(call):
    xi, g = dense_law(CHAIN), REWARDS[:, 0]
    assert "irreducible" in call("chain chain.npz -o xi.npy").stdout and np.load("xi.npy") == pytest.approx(
        xi
    )
    assert json.loads(call("chain chain.npz --rewards g.txt --json").stdout)["values"][
        "first"
    ] == pytest.approx(xi @ g)
    line = "chain chain.npz --rewards g.txt --discount 0.9 --basis rewards.csv --lam 0.5 -o x.npy"
    record = json.loads(call(f"{line} --json").stdout)
    assert np.load("x.npy") == pytest.approx(np.linalg.solve(np.eye(10) - 0.9 * CHAIN, g))
    assert record["report"]["amplification"]["upper"] == pytest.approx(
        multistep(CHAIN, 0.9, 0.5, REWARDS, xi).beta
    )
    missed = call(f"{line} --max-amplification 1.0001")
    assert missed.exit_code == 1 and "Use lambda" in missed.stdout
    assert "shortest-path" in call("chain chain.npz --rewards g.txt --targets targets.txt").stdout


def test_crowds_from_the_command_line(run, data):
    done = run("chain", "crowds.mtx", "--targets", "crowds_targets.txt", "--json", cwd=data / "markov")
    assert json.loads(done.stdout)["values"]["first"] == pytest.approx(0.332880, abs=1e-6)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("mdp P.mtx rewards.csv --discount 0.9 -o rewards.csv", "also an input"),
        ("mdp P.mtx rewards.csv --discount 0.9 -o v.npy --policy ./v.npy", "same file"),
        ("mdp chain.npz rewards.csv --discount 0.9", "1 actions"),
        ("chain P.mtx", "square"),
        ("chain chain.npz --lam 0.5", "--basis"),
        ("chain chain.npz --basis rewards.csv", "--discount"),
    ],
)
def test_bad_input_is_named(call, line, words):
    with pytest.raises(gk.InputError, match=words):
        call(line)
    assert (gk.read_vectors("rewards.csv") == REWARDS).all()

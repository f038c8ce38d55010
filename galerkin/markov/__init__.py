"""Markov chains and decision processes: exact, projected and simulated, each with its error bound."""

from galerkin.markov.graphs import Classes, classes
from galerkin.markov.estimates import Estimate
from galerkin.markov.evaluation import (
    AverageReward,
    Evaluation,
    average_reward,
    evaluate,
    reachability,
    shortest_path,
)
from galerkin.markov.laws import exploration_weights, stationary, stationary_laws, visit_counts
from galerkin.markov.learning import LSPE, LSTD, TDLambda
from galerkin.markov.mdp import MDP, MDPSolution
from galerkin.markov.pairs import PairEstimator, SampledReport, estimate_equation, estimate_two_paths
from galerkin.markov.recursive import ExtendedKalman, RecursiveLeastSquares
from galerkin.markov.revisits import ReversibleEstimator, RevisitEstimator
from galerkin.markov.sampling import Sampler, rollout, simulate
from galerkin.markov.transitions import Transitions

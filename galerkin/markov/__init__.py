"""Markov chains and decision processes: exact, projected and simulated, each with its error bound."""

from galerkin.markov.estimates import Estimate
from galerkin.markov.evaluation import (
    AverageReward,
    Evaluation,
    average_reward,
    evaluate,
    reachability,
    shortest_path,
)
from galerkin.markov.graphs import Classes, classes
from galerkin.markov.laws import exploration_weights, stationary, stationary_laws, visit_counts
from galerkin.markov.learning import LSPE, LSTD, TDLambda
from galerkin.markov.mdp import MDP, MDPSolution
from galerkin.markov.overviews import Overview, overview
from galerkin.markov.pairs import PairEstimator, SampledReport, estimate_equation, estimate_two_paths
from galerkin.markov.recursive import ExtendedKalman, RecursiveLeastSquares
from galerkin.markov.revisits import ReversibleEstimator, RevisitEstimator
from galerkin.markov.sampling import Sampler, rollout, simulate
from galerkin.markov.stopping import ProjectedStopping, Stopping, optimal_stopping, projected_stopping
from galerkin.markov.td import TD
from galerkin.markov.td_report import TDReport
from galerkin.markov.transitions import Transitions

__all__ = [
    "AverageReward",
    "Classes",
    "Estimate",
    "Evaluation",
    "ExtendedKalman",
    "LSPE",
    "LSTD",
    "MDP",
    "MDPSolution",
    "Overview",
    "PairEstimator",
    "ProjectedStopping",
    "RecursiveLeastSquares",
    "ReversibleEstimator",
    "RevisitEstimator",
    "SampledReport",
    "Sampler",
    "Stopping",
    "TD",
    "TDLambda",
    "TDReport",
    "Transitions",
    "average_reward",
    "classes",
    "estimate_equation",
    "estimate_two_paths",
    "evaluate",
    "exploration_weights",
    "optimal_stopping",
    "overview",
    "projected_stopping",
    "reachability",
    "rollout",
    "shortest_path",
    "simulate",
    "stationary",
    "stationary_laws",
    "visit_counts",
]

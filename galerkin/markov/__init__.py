"""Markov chains and decision processes: exact, projected and simulated, each with its error bound."""

"""Proved bounds on the error of any solution."""

"""Algebraic multigrid: `hierarchy` builds the levels, and `cycle` applies them."""

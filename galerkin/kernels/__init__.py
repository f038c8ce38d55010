"""Numba loops on plain arrays. Importing this package, or `threads`, does not load Numba."""

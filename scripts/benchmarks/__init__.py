"""The benchmark's suites. Each is a module with a `TITLE`, a `METHOD` and `run(bench)`, which yields `Row`s."""

SUITES = ("solves", "reuse", "overheads", "cluster", "markov", "batches", "reports", "certificates")

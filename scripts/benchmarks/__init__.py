"""The benchmark's suites. Each is a module with a `TITLE`, a `METHOD` and `run(bench)`, which yields `Row`s."""

SUITES = (
    "solves",
    "processors",
    "bandwidth",
    "reuse",
    "overheads",
    "cluster",
    "markov",
    "batches",
    "reports",
    "certificates",
)

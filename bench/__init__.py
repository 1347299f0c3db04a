"""Moorage's benchmarks. Run them with `make bench`, or `python -m bench --help`.

A benchmark is a module with `run(suite) -> Findings`, listed in `__main__.BENCHMARKS`. To time a scheduler on a real
API server, describe it as a `rig.Subject` and pass it to `suite.trials`; `suite.ceiling` is the rate to compare with.
"""

"""Measures leakrepro beside its peers. `scripts/benchmark` runs it."""

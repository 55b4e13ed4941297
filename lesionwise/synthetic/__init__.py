"""Synthetic cohorts with planted answers, for the demo, tests and benchmarks."""

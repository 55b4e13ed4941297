"""Scoring models on patients they never saw, and the verdicts that follow."""

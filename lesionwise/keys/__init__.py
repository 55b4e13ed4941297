"""The parts of a study file that study.py is built from."""

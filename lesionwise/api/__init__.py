"""The short API: docstrings, and arguments turned into what a study has. No rule lives here."""

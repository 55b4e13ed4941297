"""Checks on whether to believe a result: controls, stability, scanner effects and lesion influence."""

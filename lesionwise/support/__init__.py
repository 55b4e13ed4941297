"""Plumbing that knows nothing of scans or survival."""

"""The lesion table, endpoints, and their join."""

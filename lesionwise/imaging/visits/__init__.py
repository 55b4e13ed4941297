"""One patient's scans over time: laying one over another, and linking their lesions."""

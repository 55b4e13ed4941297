"""What `standard: ibsi` changes, written from the IBSI reference manual (Zwanenburg et al. 2020)."""

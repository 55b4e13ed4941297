"""What a study asks of its cohorts."""

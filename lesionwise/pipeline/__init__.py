"""What a run does, in order, on any executor."""

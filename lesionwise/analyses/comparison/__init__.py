"""Ways to turn a patient's lesions into one row, and their comparison."""

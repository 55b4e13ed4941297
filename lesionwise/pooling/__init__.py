"""From a patient's lesions to one row."""

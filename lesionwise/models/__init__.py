"""Feature selection, Cox models, concordance and the model file."""

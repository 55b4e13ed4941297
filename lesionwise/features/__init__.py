"""PyRadiomics' feature values, lesion by lesion."""

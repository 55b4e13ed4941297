"""The signature study of Aerts et al. 2014."""

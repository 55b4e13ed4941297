"""NIfTI, NRRD and MetaImage files, and label maps."""

"""The `geady` preset's work by MIRP, less the five filters that it lacks: python mirp_script.py PATIENT_FOLDER"""

import sys
from pathlib import Path

from mirp import extract_features

patient = Path(sys.argv[1])
tables = extract_features(
    image=str(patient / "image"),
    mask=str(next(patient.glob("*.dcm"))),
    new_spacing=[[2.0, 1.0, 1.0]],
    crop_around_roi=True,
    base_feature_families=["morphology", "statistics", "glcm", "glrlm", "glszm", "ngldm"],
    base_discretisation_method="fixed_bin_size",
    base_discretisation_bin_width=25.0,
    filter_kernels="separable_wavelet",
    separable_wavelet_families="coif1",
    separable_wavelet_set=["lll", "llh", "lhl", "lhh", "hll", "hlh", "hhl", "hhh"],
    separable_wavelet_rotation_invariance=False,
    response_map_feature_families=["statistics", "glcm", "glrlm", "glszm", "ngldm"],
    response_map_discretisation_method="fixed_bin_number",
    response_map_discretisation_n_bins=32,
    write_features=False,
    export_features=True,
)
assert sum(map(len, tables)) == 4

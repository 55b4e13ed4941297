"""IBSI's configuration C by MIRP: python mirp_ibsi_script.py IMAGE MASK. Prints its CPU-seconds and values as JSON."""

import json
import sys
import time

from mirp import extract_features

FAMILIES = ["statistics", "intensity_histogram", "glcm", "glrlm", "glszm", "ngtdm", "ngldm"]


def timed(families):
    started = time.process_time()
    (table,) = extract_features(
        image=sys.argv[1],
        mask=sys.argv[2],
        image_modality="ct",
        new_spacing=2.0,
        spline_order=1,
        anti_aliasing=False,
        crop_around_roi=True,
        crop_distance=6.0,
        resegmentation_intensity_range=[-1000.0, 400.0],
        base_discretisation_method="fixed_bin_size",
        base_discretisation_bin_width=25.0,
        base_feature_families=families,
        glcm_spatial_method="3d_average",
        glrlm_spatial_method="3d_average",
        write_features=False,
        export_features=True,
    )
    return time.process_time() - started, table.select_dtypes("number").iloc[0].astype(float).to_dict()


seconds, values = timed(["morphology", *FAMILIES])
print(json.dumps([seconds, timed(FAMILIES)[0], values]))

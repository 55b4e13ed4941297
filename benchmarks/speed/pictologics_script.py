"""The `geady` preset's work by SimpleITK and pictologics in two processes: python pictologics_script.py JOBS.json

It is given each lesion as a small ready mask, and each filtered image's lowest value, which pictologics must be told.
It lacks five of the preset's filters, so it repeats the original image in their place.
"""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pictologics import RadiomicsPipeline
from pictologics.loader import Image

MARGIN = 10  # voxels


def pipeline_for(lowest):
    pipeline = RadiomicsPipeline(load_standard=False)
    resample = {"step": "resample", "params": {"new_spacing": (1, 1, 2), "interpolation": "cubic"}}
    originals = [("original", 25 + k / 100) for k in range(6)]  # or it would compute one and copy it
    for number, (name, width) in enumerate(originals + [(name, 10) for name in lowest if name != "original"]):
        wavelet = {"step": "filter", "params": {"type": "wavelet", "wavelet": "coif1", "decomposition": name[-3:]}}
        families = ["intensity", "texture", *(["morphology"] if number == 0 else [])]
        steps = [
            resample,
            *([] if name == "original" else [wavelet]),
            {"step": "discretise", "params": {"method": "FBS", "bin_width": width, "min_val": lowest[name]}},
            {"step": "extract_features", "params": {"families": families}},
        ]
        pipeline.add_config(str(number), steps)
    return pipeline


def extract(patient):
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(patient["series"]))
    voxels, rows = sitk.GetArrayViewFromImage(image), []
    for lesion in patient["lesions"]:
        mask = sitk.ReadImage(lesion["mask"])
        start = np.array(image.TransformPhysicalPointToIndex(mask.GetOrigin())[::-1])
        stop = start + mask.GetSize()[::-1]
        low, high = np.maximum(start - MARGIN, 0), np.minimum(stop + MARGIN, voxels.shape)
        inside = np.pad(sitk.GetArrayViewFromImage(mask), np.column_stack([start - low, high - stop]))
        volumes = [
            Image(np.ascontiguousarray(array.T, kind), image.GetSpacing(), (0.0, 0.0, 0.0))
            for array, kind in ((voxels[tuple(map(slice, low, high))], float), (inside, np.uint8))
        ]
        rows.append(np.concatenate(list(pipeline_for(lesion["lowest"]).run(*volumes).values())))
    return rows


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        table = np.concatenate(list(pool.map(extract, json.loads(Path(sys.argv[1]).read_text()))))
    assert np.isfinite(table).mean() > 0.9

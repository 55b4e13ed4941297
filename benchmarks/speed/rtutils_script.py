"""From DICOM and RTSTRUCT by rt-utils and PyRadiomics: python rtutils_script.py PATIENT_FOLDER PARAMETER_FILE"""

import sys
from pathlib import Path

import SimpleITK as sitk
from radiomics.featureextractor import RadiomicsFeatureExtractor
from rt_utils import RTStructBuilder

patient, params = Path(sys.argv[1]), sys.argv[2]
series = str(patient / "image")
image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(series))
outlines = RTStructBuilder.create_from(series, str(next(patient.glob("*.dcm"))))
extractor = RadiomicsFeatureExtractor(params)
for name in outlines.get_roi_names():
    mask = sitk.GetImageFromArray(outlines.get_roi_mask_by_name(name).transpose(2, 0, 1).astype("uint8"))
    mask.CopyInformation(image)
    assert len(extractor.execute(image, mask)) > 1218

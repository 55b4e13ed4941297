"""What a PyRadiomics user runs for one scan: python pyradiomics_script.py DICOM_FOLDER MASK PARAMETER_FILE"""

import sys

import SimpleITK as sitk
from radiomics.featureextractor import RadiomicsFeatureExtractor

folder, mask, params = sys.argv[1:]
image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(folder))
print(len(RadiomicsFeatureExtractor(params).execute(image, mask)))

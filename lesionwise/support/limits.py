"""Sizes past which input is refused. Each is well above anything real; docs/inputs.md lists them."""

VOXELS = 2**30  # 1,024 slices of 1,024 x 1,024
RESAMPLED_VOXELS = 2**28  # in one lesion's box
LESION_LITRES = 15  # the largest tumours hold several, and a trunk's outline about 30
GREY_LEVELS = 10_000  # PyRadiomics' GLCM needs 104 bytes for each pair of levels
CONTOUR_POINTS = 5_000_000  # in one ROI
CONTOUR_CROSSINGS = 20_000_000  # of pixel rows, by one slice's contours
LESIONS_A_SCAN = 2_000
FILE_BYTES = 4 * 2**30
ARCHIVE_BYTES = 2**40  # unpacked
ARCHIVE_MEMBERS = 2_000_000
SERIES_BYTES = 32 * 2**30  # one download
TABLE_BYTES = 2 * 2**30  # unpacked
TABLE_CELLS = 200_000_000
SETTINGS_BYTES = 2**20  # a study or parameter file
MODEL_BYTES = 2**26
READER_FILE_BYTES = 2**26
ENDPOINTS = 30
VISITS = 200
REGIONS = 20
REGION_MM = 50
PATTERN_SECONDS = 0.5  # to match one name

# IBSI's configuration C, for CT in Hounsfield units: 107 features of the unfiltered image.
standard: ibsi
setting:
  resampledPixelSpacing: [2, 2, 2]
  interpolator: sitkLinear
  resegmentRange: [-1000, 400]
  binWidth: 25
imageType:
  Original: {}
featureClass:
  shape: []
  firstorder: []
  glcm: []
  glrlm: []
  glszm: []
  gldm: []
  ngtdm: []

# For PET in SUV: 107 features of the unfiltered image.
setting:
  resampledPixelSpacing: [3, 3, 3]
  interpolator: sitkLinear  # a spline overshoots beside a hot spot, and gives negative uptake
  binWidth: 0.25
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

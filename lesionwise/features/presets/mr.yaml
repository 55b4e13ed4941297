# For MR, whose values have no fixed scale: 107 features of the unfiltered image.
setting:
  normalize: true  # the whole scan, to a mean of 0 and a standard deviation of 100
  normalizeScale: 100
  voxelArrayShift: 300
  resampledPixelSpacing: [2, 2, 2]
  interpolator: sitkBSpline
  binWidth: 5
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

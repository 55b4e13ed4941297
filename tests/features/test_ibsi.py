"""Features against IBSI-1's reference values. docs/extraction.md explains each difference."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from lesionwise.features import kernels
from lesionwise.features.parameters import parse_parameters
from lesionwise.imaging.geometry import Grid, Image
from lesionwise.imaging.volumes.reading import read_volume
from tests.extraction import ours
from tests.phantoms import Read


def tags(pattern, feature_class, pairs):
    return {
        f"original_{feature_class}_{name}": pattern.format(tag)
        for tag, name in (pair.split("=") for pair in pairs.split())
    }


SHARED = "glnu=GrayLevelNonUniformity gl_var=GrayLevelVariance"
TAGS = (
    tags("morph_{}", "shape", """volume=MeshVolume vol_approx=VoxelVolume area_mesh=SurfaceArea av=SurfaceVolumeRatio
        sphericity=Sphericity diam=Maximum3DDiameter pca_maj_axis=MajorAxisLength pca_min_axis=MinorAxisLength
        pca_least_axis=LeastAxisLength pca_elongation=Elongation pca_flatness=Flatness""")
    | tags("{}", "firstorder", """stat_mean=Mean stat_var=Variance stat_skew=Skewness stat_kurt=Kurtosis
        stat_median=Median stat_min=Minimum stat_p10=10Percentile stat_p90=90Percentile stat_max=Maximum
        stat_iqr=InterquartileRange stat_range=Range stat_mad=MeanAbsoluteDeviation stat_energy=Energy
        stat_rmad=RobustMeanAbsoluteDeviation stat_rms=RootMeanSquared ih_entropy=Entropy ih_uniformity=Uniformity""")
    | tags("cm_{}_3D_avg", "glcm", """joint_max=MaximumProbability joint_avg=JointAverage joint_var=SumSquares
        joint_entr=JointEntropy diff_avg=DifferenceAverage diff_var=DifferenceVariance diff_entr=DifferenceEntropy
        sum_avg=SumAverage sum_entr=SumEntropy energy=JointEnergy contrast=Contrast inv_diff=Id inv_diff_norm=Idn
        inv_diff_mom=Idm inv_diff_mom_norm=Idmn inv_var=InverseVariance corr=Correlation auto_corr=Autocorrelation
        clust_tend=ClusterTendency clust_shade=ClusterShade clust_prom=ClusterProminence info_corr1=Imc1
        info_corr2=Imc2""")
    | tags("rlm_{}_3D_avg", "glrlm", f"""{SHARED} sre=ShortRunEmphasis lre=LongRunEmphasis lgre=LowGrayLevelRunEmphasis
        hgre=HighGrayLevelRunEmphasis srlge=ShortRunLowGrayLevelEmphasis srhge=ShortRunHighGrayLevelEmphasis
        lrlge=LongRunLowGrayLevelEmphasis lrhge=LongRunHighGrayLevelEmphasis glnu_norm=GrayLevelNonUniformityNormalized
        rlnu=RunLengthNonUniformity rlnu_norm=RunLengthNonUniformityNormalized r_perc=RunPercentage rl_var=RunVariance
        rl_entr=RunEntropy""")
    | tags("szm_{}_3D", "glszm", f"""{SHARED} sze=SmallAreaEmphasis lze=LargeAreaEmphasis lgze=LowGrayLevelZoneEmphasis
        hgze=HighGrayLevelZoneEmphasis szlge=SmallAreaLowGrayLevelEmphasis szhge=SmallAreaHighGrayLevelEmphasis
        lzlge=LargeAreaLowGrayLevelEmphasis lzhge=LargeAreaHighGrayLevelEmphasis zsnu=SizeZoneNonUniformity
        glnu_norm=GrayLevelNonUniformityNormalized zsnu_norm=SizeZoneNonUniformityNormalized z_perc=ZonePercentage
        zs_var=ZoneVariance zs_entr=ZoneEntropy""")
    | tags("ngl_{}_3D", "gldm", f"""{SHARED} lde=SmallDependenceEmphasis hde=LargeDependenceEmphasis
        lgce=LowGrayLevelEmphasis hgce=HighGrayLevelEmphasis ldlge=SmallDependenceLowGrayLevelEmphasis
        ldhge=SmallDependenceHighGrayLevelEmphasis hdlge=LargeDependenceLowGrayLevelEmphasis
        hdhge=LargeDependenceHighGrayLevelEmphasis dcnu=DependenceNonUniformity dc_var=DependenceVariance
        dcnu_norm=DependenceNonUniformityNormalized dc_entr=DependenceEntropy""")
    | tags("ngt_{}_3D", "ngtdm", """coarseness=Coarseness contrast=Contrast busyness=Busyness complexity=Complexity
        strength=Strength""")
)  # fmt: skip
RESAMPLED = {"resampledPixelSpacing": [2, 2, 2], "interpolator": "sitkLinear"}


def compare(unpack, sheet, setting, image, mask, axis_scale=1):
    """How many features IBSI has a value for, and those outside its tolerance."""
    found = pd.Series(ours(kernels, parse_parameters({"setting": setting}, "IBSI"), image, mask))
    found["original_firstorder_Kurtosis"] -= 3  # IBSI's is excess kurtosis
    found[found.index.str.endswith("AxisLength")] *= axis_scale
    table = pd.read_csv(unpack("ibsi1_reference_values") / f"ibsi_1_{sheet}.csv", sep=";", index_col="tag")
    table = table.reindex(TAGS.values()).set_axis(list(TAGS)).dropna()
    # The reference values have three digits, so half of the last is the least tolerance that they can mean.
    rounding = table["reference value"].map(lambda value: 0.5 * 10 ** (int(f"{value:e}".partition("e")[2]) - 2))
    outside = (found[table.index] - table["reference value"]).abs() > table["tolerance"].clip(lower=rounding)
    return len(table), sorted(name.removeprefix("original_") for name in table.index[outside])


def test_the_digital_phantom(unpack):
    image, mask = (
        read_volume(unpack("ibsi1_digital_phantom") / f"{name}.nii.gz", name).image for name in ("image", "mask")
    )
    phantom = unpack, "dig_phantom", {"binWidth": 1}, image, mask.voxels > 0
    assert compare(*phantom) == (102, ["shape_LeastAxisLength", "shape_MinorAxisLength"])
    assert compare(*phantom, axis_scale=(74 / 73) ** 0.5) == (102, [])  # IBSI's covariance divides by N - 1


@pytest.fixture
def ct_phantom(unpack):
    found = Read(unpack("ibsi1_ct_phantom") / "dicom")
    return found.scans[0].image, found.masks["GTV-1"]


def test_the_ct_phantom_without_resampling(unpack, ct_phantom):
    """Configuration A, whose texture features are two-dimensional and so not compared."""
    assert compare(unpack, "chest_config_a", {"binWidth": 25, "resegmentRange": [-500, 400]}, *ct_phantom) == (28, [])


def as_ibsi_resamples(image, mask):
    """Grids aligned at their centres, intensities rounded, and the mask interpolated and cut at one half."""
    steps, shape = 2 / image.grid.spacing[::-1], np.array(mask.shape)
    sizes = np.ceil(shape / steps).astype(int)
    start = (shape - 1 - (sizes - 1) * steps) / 2
    voxels, inside = (
        ndimage.affine_transform(own.astype(float), np.diag(steps), start, sizes, order=1, mode="nearest")
        for own in (image.voxels, mask)
    )
    return Image(voxels.round(), Grid(tuple(sizes[::-1]), np.full(3, 2.0), np.zeros(3), np.eye(3))), inside.round(
        6
    ) >= 0.5


def test_in_configuration_d_the_resampling_is_the_only_difference(unpack, ct_phantom):
    setting = {"binCount": 32, "resegmentRange": [-3, 3], "resegmentMode": "sigma"}
    assert len(compare(unpack, "chest_config_d", setting | RESAMPLED, *ct_phantom)[1]) == 82
    assert compare(unpack, "chest_config_d", setting, *as_ibsi_resamples(*ct_phantom)) == (102, [])


def test_in_configuration_c_the_first_bin_differs_too(unpack, ct_phantom):
    """IBSI counts levels from -1000, the bottom of the range. PyRadiomics starts at the lesion's minimum."""
    setting = {"binWidth": 25, "resegmentRange": [-1000, 400]}
    assert len(compare(unpack, "chest_config_c", setting | RESAMPLED, *ct_phantom)[1]) == 90
    by_level = re.compile("(Low|High)GrayLevel|Autocorrelation|JointAverage|SumAverage|Busyness")
    expected = sorted(name.removeprefix("original_") for name in TAGS if by_level.search(name))
    assert compare(unpack, "chest_config_c", setting, *as_ibsi_resamples(*ct_phantom)) == (102, expected)

"""IBSI's tag for each feature that PyRadiomics has a name for."""


def tags(pattern, feature_class, pairs):
    return {
        f"original_{feature_class}_{name}": pattern.format(tag)
        for tag, name in (pair.split("=") for pair in pairs.split())
    }


SHARED = "glnu=GrayLevelNonUniformity gl_var=GrayLevelVariance"
TAGS = (
    tags("morph_{}", "shape", """volume=MeshVolume vol_approx=VoxelVolume area_mesh=SurfaceArea av=SurfaceVolumeRatio
        sphericity=Sphericity diam=Maximum3DDiameter pca_maj_axis=MajorAxisLength pca_min_axis=MinorAxisLength
        pca_least_axis=LeastAxisLength pca_elongation=Elongation pca_flatness=Flatness comp_1=Compactness1
        comp_2=Compactness2 sph_dispr=SphericalDisproportion""")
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

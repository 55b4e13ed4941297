import pytest

from lesionwise.features.names import canonical, feature_columns, group_of, image_of, is_shape, volume_column


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("VoxelVolume", "original_shape_VoxelVolume"),
        (" ORIGINAL_GLCM_IDM ", "original_glcm_Idm"),
        ("wavelet.HLH_firstorder_10Percentile", "wavelet-HLH_firstorder_10Percentile"),
        ("log.sigma.3.0.mm.3D_glszm_ZoneEntropy", "log-sigma-3-0-mm-3D_glszm_ZoneEntropy"),
        ("X90Percentile", "original_firstorder_90Percentile"),
        ("Contrast", "original_texture_Contrast"),
        ("T1_original_firstorder_Mean", "T1_original_firstorder_Mean"),
        ("original_firstorder_Mean_PET", "PET_original_firstorder_Mean"),
        ("wavelet.LLH_glcm_Idm.T2", "T2_wavelet-LLH_glcm_Idm"),
        ("T1_post_log.sigma.3.0.mm.3D_glcm_Idm", "T1_post_log-sigma-3-0-mm-3D_glcm_Idm"),
        ("CT.wavelet_HHH_glcm_Idm", "CT_wavelet-HHH_glcm_Idm"),
        ("ADC_glcm_Contrast", "ADC_original_glcm_Contrast"),
        ("original_shape_VoxelVolume (pre)", "pre_original_shape_VoxelVolume"),
        ("original_glcm_Idm.1", "original_glcm_Idm_1"),
        *((other, None) for other in ("dose_Mean", "Mean_dose", "T1_diagnostics_Image-original_Mean")),
        *((other, None) for other in ("diagnostics_Image-original_Mean", "Unnamed: 0", "Image", "age", "")),
    ],
)
def test_feature_names(spelling, name):
    assert canonical(spelling) == name
    assert name is None or (canonical(name), feature_columns([name])) == (name, [name])


@pytest.mark.parametrize(
    ("name", "image", "group"),
    [
        ("original_shape_Sphericity", "", "shape"),
        ("pet_original_firstorder_Mean", "pet", "intensity"),
        ("T1_post_wavelet-LLH_firstorder_Mean", "T1_post", "wavelet"),
        ("wavelet_shape_original_glcm_Idm", "wavelet_shape", "texture"),
        ("ct_original_shape2D_Perimeter", "ct", "shape"),
    ],
)
def test_the_parts_of_a_name(name, image, group):
    assert (image_of(name), group_of(name), is_shape(name)) == (image, group, group == "shape")


def test_the_volume_does_not_depend_on_the_order_of_columns():
    names = ["original_shape_MeshVolume", "ct_original_shape_VoxelVolume", "ct_original_shape_MeshVolume"]
    names.append("PET_original_shape_VoxelVolume")
    for first in range(len(names)):
        assert volume_column(names[first:], "t") == volume_column(names[first:][::-1], "t") == names[first]

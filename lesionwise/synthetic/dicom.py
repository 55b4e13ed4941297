"""Synthetic images and masks as DICOM datasets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from contourpy import contour_generator
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.sr.codedict import codes

from lesionwise.imaging.geometry import Grid, Image
from lesionwise.support.arrays import Bools, Floats


def make_uid(*parts: object) -> uid.UID:
    return uid.generate_uid(entropy_srcs=["lesionwise synthetic", repr(parts)])


def item(**attributes: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def _instance(patient_id: str, sop_class: str, series: str, number: int, **attributes: Any) -> Dataset:
    common = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": sop_class,
        "SOPInstanceUID": make_uid(patient_id, series, number),
        "SeriesInstanceUID": make_uid(patient_id, series),
        "StudyInstanceUID": make_uid(patient_id),
        "PatientID": patient_id,
        "PatientName": "Synthetic^Patient",
        "StudyDate": "20200101",
        "StudyTime": "120000",
        "SeriesDescription": series,
        "InstanceNumber": number,
        **dict.fromkeys(("PatientBirthDate", "PatientSex", "StudyID", "AccessionNumber"), ""),
    }
    dataset = item(**common | attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def _decimals(values: Any) -> list[str]:
    return [f"{value:.10g}" for value in np.ravel(values)]


def ct_series(patient_id: str, image: Image, series: str = "synthetic CT", **attributes: Any) -> list[Dataset]:
    grid = image.grid
    common = {
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "FrameOfReferenceUID": make_uid(patient_id, series, "frame"),
        "ImageOrientationPatient": _decimals(grid.direction[:, :2].T),
        "PixelSpacing": _decimals(grid.spacing[[1, 0]]),
        "SliceThickness": _decimals(grid.spacing[2])[0],
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
    }
    slices = []
    for index, pixels in enumerate(image.voxels):
        position = {"ImagePositionPatient": _decimals(grid.to_points(np.array([0, 0, index])))}
        dataset = _instance(patient_id, uid.CTImageStorage, series, index + 1, **common | position | attributes)
        dataset.set_pixel_data(pixels.astype(np.int16), "MONOCHROME2", 16, generate_instance_uid=False)
        slices.append(dataset)
    return slices


def outline(mask: Bools, grid: Grid) -> list[Floats]:
    """Closed contours in patient space that run half-way between the voxels inside and outside."""
    return [
        grid.to_points(np.column_stack([line[:-1] - 1, np.full(len(line) - 1, index)]))
        for index in np.flatnonzero(mask.any(axis=(1, 2)))
        for line in map(np.asarray, contour_generator(z=np.pad(mask[index], 1).astype(float)).lines(0.5))
    ]


def rtstruct(
    slices: Sequence[Dataset],
    rois: Sequence[tuple[str, Sequence[Floats]]],
    series: str = "synthetic RTSTRUCT",
    *,
    names_each_slice: bool = True,
    **attributes: Any,
) -> Dataset:
    image = slices[0]
    sources = [item(ReferencedSOPClassUID=s.SOPClassUID, ReferencedSOPInstanceUID=s.SOPInstanceUID) for s in slices]
    study = item(
        RTReferencedSeriesSequence=[item(SeriesInstanceUID=image.SeriesInstanceUID, ContourImageSequence=sources)]
    )
    frame = image.FrameOfReferenceUID

    def on_slice(points: Floats) -> dict[str, list[Dataset]]:
        """The slice that a contour lies on, if there is just one."""
        if not names_each_slice:
            return {}
        normal = np.cross(*np.reshape(np.array(image.ImageOrientationPatient, float), (2, 3)))
        depths = np.array([s.ImagePositionPatient for s in slices], float) @ normal
        under = np.flatnonzero((np.abs(depths - (points @ normal)[:, np.newaxis]) < 0.01).all(axis=0))
        return {"ContourImageSequence": [sources[under[0]]]} if len(under) == 1 else {}

    return _instance(
        image.PatientID,
        uid.RTStructureSetStorage,
        series,
        1,
        Modality="RTSTRUCT",
        StructureSetLabel="synthetic",
        ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
        StructureSetROISequence=[
            item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame)
            for number, (name, _) in enumerate(rois, 1)
        ],
        ROIContourSequence=[
            item(
                ReferencedROINumber=number,
                ContourSequence=[
                    item(
                        ContourGeometricType="CLOSED_PLANAR",
                        NumberOfContourPoints=len(points),
                        ContourData=_decimals(points),
                        **on_slice(np.asarray(points)),
                    )
                    for points in contours
                ],
            )
            for number, (_, contours) in enumerate(rois, 1)
        ],
        RTROIObservationsSequence=[
            item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="", ROIInterpreter="")
            for number in range(1, len(rois) + 1)
        ],
        **attributes,
    )


def seg(
    slices: Sequence[Dataset],
    rois: Sequence[tuple[str, Bools]],
    series: str = "synthetic SEG",
    kind: str = "BINARY",
    options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Written by highdicom, so that reading it back is a check against another library."""
    import highdicom  # slow to import

    patient_id = slices[0].PatientID
    segments = [
        highdicom.seg.SegmentDescription(
            number, name, codes.SCT.MorphologicallyAbnormalStructure, codes.SCT.Neoplasm, "MANUAL"
        )
        for number, (name, _) in enumerate(rois, 1)
    ]
    return highdicom.seg.Segmentation(
        slices,
        np.stack([mask for _, mask in rois], axis=-1).astype(np.uint8),
        kind,
        segments,
        make_uid(patient_id, series),
        2,
        make_uid(patient_id, series, 1),
        1,
        "lesionwise",
        "synthetic",
        "1",
        "1",
        series_description=series,
        **options or {},
    )

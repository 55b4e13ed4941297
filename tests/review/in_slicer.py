"""Run by the Python that has slicer-core: opens a scan and a mask, erases a slice, and saves the mask over itself."""

import json
import sys
from pathlib import Path

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

scan_file, mask_file, values_file, crops = sys.argv[1:]
scene = slicer.vtkMRMLScene()


def read(node, storage, file):
    scene.AddNode(node)
    scene.AddNode(storage)
    storage.SetFileName(file)
    assert storage.ReadData(node)
    return node


scan = read(slicer.vtkMRMLScalarVolumeNode(), slicer.vtkMRMLVolumeArchetypeStorageNode(), scan_file)
storage = slicer.vtkMRMLSegmentationStorageNode()
mask = read(slicer.vtkMRMLSegmentationNode(), storage, mask_file)
labelmap = mask.GetSegmentation().GetNthSegment(0).GetRepresentation("Binary labelmap")
labels = vtk_to_numpy(labelmap.GetPointData().GetScalars()).reshape(labelmap.GetDimensions()[::-1])

# The scan's values under the segment, where Slicer places the two.
to_world, to_scan = vtk.vtkMatrix4x4(), vtk.vtkMatrix4x4()
labelmap.GetImageToWorldMatrix(to_world)
scan.GetRASToIJKMatrix(to_scan)
indices = np.argwhere(labels)[:, ::-1] + labelmap.GetExtent()[::2]
places = [to_scan.MultiplyPoint(to_world.MultiplyPoint([*index, 1]))[:3] for index in indices]
values = [scan.GetImageData().GetScalarComponentAsDouble(*map(round, place), 0) for place in places]
Path(values_file).write_text(json.dumps(values))

mask.SetReferenceImageGeometryParameterFromVolumeNode(scan)  # as the Segment Editor does
labels[np.argwhere(labels)[0, 0]] = 0
labelmap.Modified()
storage.SetCropToMinimumExtent(crops == "True")
assert storage.WriteData(mask)

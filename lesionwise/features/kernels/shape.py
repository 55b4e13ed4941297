"""Shape features, without PyRadiomics' search over every pair of mesh vertices."""

import itertools
from functools import cache, lru_cache

import numpy as np

from lesionwise.features import reference
from lesionwise.features.kernels.region import bordered
from lesionwise.support.arrays import Array, Bools, Floats, Ints
from lesionwise.support.numerics import compiled

# Every way to fill the eight corners of a cube. Bit 4z + 2y + x of its number is that corner.
_CUBES = ((np.arange(256)[:, np.newaxis] >> np.arange(8)) & 1).astype(bool).reshape(256, 2, 2, 2)


def features(mask: Bools, spacing: Floats) -> dict[str, float]:
    padded, steps = bordered(mask, 1), spacing[::-1].copy()
    cubes, vertices, moments = _survey(padded)
    area = float(cubes[:, 0] @ _cube_areas(tuple(spacing)))
    volume = float(np.sum(cubes * _cube_volumes()) * steps.prod())
    count, mean = moments[0, 0], moments[0, 1:] / moments[0, 0]
    variances = np.linalg.eigvalsh((moments[1:, 1:] / count - np.outer(mean, mean)) * np.outer(steps, steps))
    flat_axes = mask.shape.count(1)
    variances[:flat_axes] = 0
    if variances[flat_axes] < 1e-6 * variances[2]:  # flat along a diagonal, where only rounding is left
        variances[:] = np.nan
    least, minor, major = 4 * np.sqrt(variances)
    outermost = _outermost(vertices, 2 * max(padded.shape))
    across = [
        _diameter(vertices[outermost[:, others].all(axis=1)], steps, axis)
        for axis, others in enumerate(itertools.combinations((2, 1, 0), 2))
    ]
    with np.errstate(all="ignore"):
        sphericity = np.cbrt(36 * np.pi * volume**2) / area
        found = {
            "MeshVolume": volume,
            "VoxelVolume": count * steps.prod(),
            "SurfaceArea": area,
            "SurfaceVolumeRatio": np.divide(area, volume),
            "Sphericity": sphericity,
            "Compactness1": volume / np.sqrt(np.pi * area**3),
            "Compactness2": sphericity**3,
            "SphericalDisproportion": 1 / sphericity,
            "Maximum3DDiameter": _diameter(vertices[outermost.all(axis=1)], steps, -1),
            **dict(
                zip(("Maximum2DDiameterSlice", "Maximum2DDiameterColumn", "Maximum2DDiameterRow"), across, strict=True)
            ),
            "MajorAxisLength": major,
            "MinorAxisLength": minor,
            "LeastAxisLength": least,
            "Elongation": minor / major,
            "Flatness": least / major,
        }
    return {name: float(value) for name, value in found.items()}


@lru_cache(maxsize=64)
def _cube_areas(spacing: tuple[float, ...]) -> Floats:
    """The triangulation is PyRadiomics' own, so it is asked for each kind of cube."""
    return np.array([reference.mesh_area_and_volume(cube, np.array(spacing))[0] for cube in _CUBES])


@cache
def _cube_volumes() -> Floats:
    """Each cube's signed volume at the origin, and what one step along z, y or x adds to that."""

    def volume(block: Array) -> float:
        return reference.mesh_area_and_volume(np.ascontiguousarray(block), np.ones(3))[1]

    def step(cube: Array, axis: int) -> float:
        moved = np.insert(cube, 0, False, axis)
        return volume(moved) - volume(moved.take([0, 1], axis)) - volume(cube)

    return np.array([[volume(cube), *(step(cube, axis) for axis in range(3))] for cube in _CUBES])


@compiled
def _survey(mask: Bools) -> tuple[Floats, Ints, Floats]:
    """Each kind of cube's count and summed z, y, x; the mesh's vertices in half voxels; the voxels' moments."""
    cubes, moments = np.zeros((256, 4)), np.zeros((4, 4))
    vertices, found = np.empty((1024, 3), np.int64), 0
    for z in range(mask.shape[0] - 1):
        for y in range(mask.shape[1] - 1):
            if found + 3 * mask.shape[2] > len(vertices):
                vertices = np.concatenate((vertices, np.empty((len(vertices) + 3 * mask.shape[2], 3), np.int64)))
            cube = count = total = squares = 0
            for x in range(mask.shape[2] - 1):
                far = (
                    mask[z, y, x + 1] << 1
                    | mask[z, y + 1, x + 1] << 3
                    | mask[z + 1, y, x + 1] << 5
                    | mask[z + 1, y + 1, x + 1] << 7
                )
                cube = (cube >> 1 & 0b01010101) | far
                inside = cube & 1
                count, total, squares = count + inside, total + inside * x, squares + inside * x * x
                if 0 < cube < 255:
                    for place, value in enumerate((1, z, y, x)):
                        cubes[cube, place] += value
                    for corner in (1, 2, 4):
                        if (cube >> corner & 1) != inside:
                            vertices[found, 0], vertices[found, 1] = 2 * z + (corner == 4), 2 * y + (corner == 2)
                            vertices[found, 2] = 2 * x + (corner == 1)
                            found += 1
            for a, first in enumerate((1, z, y)):
                for b, second in enumerate((1, z, y)):
                    moments[a, b] += first * second * count
                moments[a, 3] += first * total
                moments[3, a] = moments[a, 3]
            moments[3, 3] += squares
    return cubes, vertices[:found], moments


@compiled
def _outermost(vertices: Ints, side: int) -> Bools:
    """Whether each vertex is first or last on its line along z, y and x. No other can end a diameter."""
    ends = np.zeros((len(vertices), 3), np.bool_)
    first, last = np.empty((side, side), np.int32), np.empty((side, side), np.int32)
    for axis in range(3):
        u, v = (axis + 1) % 3, (axis + 2) % 3
        for k in range(len(vertices)):
            first[vertices[k, u], vertices[k, v]], last[vertices[k, u], vertices[k, v]] = side, 0
        for k in range(len(vertices)):
            a, b = vertices[k, u], vertices[k, v]
            first[a, b], last[a, b] = min(first[a, b], vertices[k, axis]), max(last[a, b], vertices[k, axis])
        for k in range(len(vertices)):
            a, b = vertices[k, u], vertices[k, v]
            ends[k, axis] = vertices[k, axis] == first[a, b] or vertices[k, axis] == last[a, b]
    return ends


def _diameter(vertices: Ints, steps: Floats, axis: int) -> float:
    """The longest distance between two vertices in one plane across `axis`, or anywhere if that is -1."""
    points = vertices * steps / 2
    planes = vertices[:, axis] * (axis >= 0)
    within = points - (points.min(axis=0) + points.max(axis=0)) / 2
    radii = np.linalg.norm(within * (np.arange(3) != axis), axis=1)
    order = np.lexsort((-radii, planes))
    return _farthest(points[order], radii[order], planes[order])


@compiled
def _farthest(points: Floats, radii: Floats, planes: Ints) -> float:
    """Each plane's points run from the outside in, and no two can be further apart than their radii add to."""
    best = 0.0
    for a in range(len(points)):
        for b in range(a + 1, len(points)):
            if planes[b] != planes[a] or (radii[a] + radii[b]) ** 2 < best:
                break
            best = max(
                best,
                (points[a, 0] - points[b, 0]) ** 2
                + (points[a, 1] - points[b, 1]) ** 2
                + (points[a, 2] - points[b, 2]) ** 2,
            )
    return np.sqrt(best)  # type: ignore[no-any-return]

// An outline is kept as run lengths through its whole scan, as runs.py has them, and unpacked to be drawn or edited.

// Calls `visit` with the index in the picture of each voxel. Returns whether the picture holds them all.
function eachVoxel(image, lengths, visit) {
  const { corner, counts, every, scan } = image;
  const [columns, rows, slices] = scan.size;
  let isAllShown = true;
  for (let run = 0, place = 0; run < lengths.length; run += 2) {
    place += lengths[run];
    if (place + lengths[run + 1] > columns * rows * slices) return false;
    for (const end = place + lengths[run + 1]; place < end; place++) {
      const x = Math.floor(((place % columns) - corner[0]) / every[0]);
      const y = Math.floor(((Math.floor(place / columns) % rows) - corner[1]) / every[1]);
      const z = Math.floor(place / columns / rows) - corner[2];
      if (x < 0 || y < 0 || z < 0 || x >= counts[0] || y >= counts[1] || z >= counts[2]) isAllShown = false;
      else visit(x + counts[0] * (y + counts[1] * z));
    }
  }
  return isAllShown;
}

function unpacked(image, lengths) {
  const inside = new Uint8Array(image.levels.length);
  eachVoxel(image, lengths, (index) => (inside[index] = 1));
  return inside;
}

// Of the voxels that are not zero in a box of the scan, which has `counts` voxels from `corner` on.
function runLengths(voxels, { corner, counts, scan }) {
  const lengths = [];
  let end = 0;
  for (let z = 0, index = 0; z < counts[2]; z++) {
    for (let y = 0; y < counts[1]; y++) {
      const rowStart = corner[0] + scan.size[0] * (corner[1] + y + scan.size[1] * (corner[2] + z));
      for (let x = 0; x < counts[0]; x++) {
        if (!voxels[index++]) continue;
        if (lengths.length && rowStart + x === end) lengths[lengths.length - 1]++;
        else lengths.push(rowStart + x - end, 1);
        end = rowStart + x + 1;
      }
    }
  }
  return lengths;
}

function volumeOf(image, lengths) {
  const voxels = lengths.reduce((sum, length, run) => sum + (run % 2) * length, 0);
  return (voxels * image.scan.spacing.reduce((product, mm) => product * mm)) / 1000;
}

// The indices in each separate part, from the largest down. Voxels that touch at a corner are joined.
function partsOf(image, lengths) {
  const [waiting, parts, [columns, rows, slices]] = [unpacked(image, lengths), [], image.counts];
  eachVoxel(image, lengths, (seed) => {
    if (!waiting[seed]) return;
    waiting[seed] = 0;
    const part = [seed];
    for (const index of part) {
      const [x, y, z] = unravelled(index, image.counts);
      for (let k = Math.max(z - 1, 0); k <= Math.min(z + 1, slices - 1); k++) {
        for (let j = Math.max(y - 1, 0); j <= Math.min(y + 1, rows - 1); j++) {
          for (let i = Math.max(x - 1, 0); i <= Math.min(x + 1, columns - 1); i++) {
            const neighbour = i + columns * (j + rows * k);
            if (waiting[neighbour]) part.push(neighbour);
            waiting[neighbour] = 0;
          }
        }
      }
    }
    parts.push(part);
  });
  return parts.sort((first, second) => second.length - first.length);
}

// Where some voxels lie: their centre, the one nearest to it, and along each axis the slices that hold any.
function extentOf(image, indices) {
  const slices = image.size.map((count) => new Array(count).fill(false));
  const centre = [0, 0, 0];
  for (const index of indices) {
    positionOf(image, index).forEach((own, axis) => {
      slices[axis][own] = true;
      centre[axis] += own / indices.length;
    });
  }
  let [middle, least] = [centre, Infinity];
  for (const index of indices) {
    const at = positionOf(image, index);
    const distance = (at[0] - centre[0]) ** 2 + (at[1] - centre[1]) ** 2 + (at[2] - centre[2]) ** 2;
    if (distance < least - 1e-6) [middle, least] = [at, distance];
  }
  return { centre, middle, slices };
}

function indicesOf(image, lengths) {
  const indices = [];
  eachVoxel(image, lengths, (index) => indices.push(index));
  return indices;
}

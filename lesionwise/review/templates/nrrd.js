// Reading a mask that was edited in 3D Slicer or ITK-SNAP, so that it is seen before it is accepted.

const NRRD_TYPES = [
  [/^(uchar|unsigned char|uint8(_t)?|signed char|int8(_t)?)$/, Uint8Array],
  [/^(u?short|(un)?signed short|u?int16(_t)?)$/, Uint16Array],
  [/^(u?int|(un)?signed int|u?int32(_t)?)$/, Uint32Array],
  [/^float$/, Float32Array],
  [/^double$/, Float64Array],
];
const MOST_HEADER_BYTES = 2 ** 20;
const OFF_GRID = 0.01; // of a voxel

// Its run lengths in the scan. Throws an error that says what is wrong with it.
async function outlineInNrrd(file, scan) {
  const [header, headerBytes] = await nrrdHeader(file);
  const counts = (header.get("sizes") ?? "").split(/\s+/).map(Number);
  if (counts.length !== 3) throw new Error("it has several layers or segments; draw the lesion as one");
  const corner = cornerInScan(header, counts, scan);
  const Voxels = NRRD_TYPES.find(([names]) => names.test(header.get("type")))?.[1];
  if (!Voxels || !/^(raw|gz|gzip)$/.test(header.get("encoding")) || header.get("endian") === "big") {
    throw new Error("its voxels are stored in a way that this page cannot read");
  }
  const voxels = new Voxels(counts[0] * counts[1] * counts[2]);
  const stream = file.slice(headerBytes).stream();
  await fill(new Uint8Array(voxels.buffer), header.get("encoding") === "raw" ? stream : stream.pipeThrough(new DecompressionStream("gzip")));
  const label = voxels.find((own) => own !== 0);
  if (label === undefined) throw new Error("the mask is empty");
  if (voxels.some((own) => own !== 0 && own !== label)) throw new Error("it has several labels or segments; draw the lesion as one");
  return runLengths(voxels, { corner, counts, scan });
}

async function nrrdHeader(file) {
  const text = new TextDecoder("latin1").decode(await file.slice(0, MOST_HEADER_BYTES).arrayBuffer());
  const end = /\r?\n\r?\n/.exec(text);
  if (!text.startsWith("NRRD") || !end) throw new Error("it is not a NRRD file; save the mask as .seg.nrrd or .nrrd");
  const fields = [...text.slice(0, end.index).matchAll(/^([a-z ]+): (.*)$/gm)].map(([, name, value]) => [name, value.trim()]);
  return [new Map(fields), end.index + end[0].length];
}

// Slicer may crop a mask to its outline, but its voxels must be the scan's own.
function cornerInScan(header, counts, scan) {
  const signs = /^(right-anterior-superior|RAS)$/.test(header.get("space")) ? [-1, -1, 1] : [1, 1, 1];
  const vectors = (name) => [...(header.get(name) ?? "").matchAll(/\((.*?)\)/g)].map(([, own]) => own.split(",").map((mm, axis) => mm * signs[axis]));
  const [[origin = []], directions] = [vectors("space origin"), vectors("space directions")];
  const start = alongScan(scan, scan.origin.map((own, axis) => origin[axis] - own));
  const corner = start.map(Math.round);
  const fits = (axis) =>
    Math.abs(start[axis] - corner[axis]) < OFF_GRID &&
    corner[axis] >= 0 &&
    corner[axis] + counts[axis] <= scan.size[axis] &&
    alongScan(scan, directions[axis] ?? []).every((own, along) => Math.abs(own - (along === axis)) * counts[axis] < OFF_GRID);
  if (![0, 1, 2].every(fits)) throw new Error("it is on another grid than this scan; edit the exported mask on the exported scan");
  return corner;
}

// No more is unpacked than the header promised.
async function fill(bytes, stream) {
  const pieces = stream.getReader();
  for (let filled = 0; filled < bytes.length; ) {
    const { value } = await pieces.read().catch(() => ({}));
    if (!value) throw new Error("it is damaged, or cut short");
    bytes.set(value.subarray(0, bytes.length - filled), filled);
    filled += value.length;
  }
  pieces.cancel().catch(() => {});
}

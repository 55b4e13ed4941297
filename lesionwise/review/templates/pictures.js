// Loading a scan's voxels, and finding one's way in them. They are stored in the scan's own order.
// A position, `at`, counts along axes 0, 1 and 2, which run to the patient's left, back and head.

const FILES_IN_MEMORY = 4;
const arrived = new Map();
const loaded = new Map();

// Each file under slices/ calls this.
function receiveSlices(id, images) {
  arrived.set(id, images);
}

function loadImages(id) {
  const images = loaded.get(id) ?? readImages(id);
  loaded.delete(id);
  loaded.set(id, images);
  if (loaded.size > FILES_IN_MEMORY) loaded.delete(loaded.keys().next().value);
  return images;
}

async function readImages(id) {
  const script = make("script", { src: `slices/${id}.js` });
  const images = await new Promise((resolve) => {
    script.onload = script.onerror = () => {
      resolve(arrived.get(id));
      arrived.delete(id);
    };
    document.head.append(script);
  });
  script.remove();
  return Promise.all(images.map(unpackImage));
}

async function unpackImage(packed) {
  const { counts, every, scan } = packed;
  const text = atob(packed.levels);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const steps = [1, counts[0], counts[0] * counts[1]];
  return {
    ...packed,
    levels: new Uint16Array(await inflate(bytes)),
    size: scan.upright.map(([axis]) => counts[axis]),
    spacing: scan.upright.map(([axis]) => scan.spacing[axis] * every[axis]),
    strides: scan.upright.map(([axis, isBackwards]) => (isBackwards ? -steps[axis] : steps[axis])),
    first: scan.upright.reduce((sum, [axis, isBackwards]) => sum + (isBackwards ? (counts[axis] - 1) * steps[axis] : 0), 0),
  };
}

const isWithin = (image, at) => at.every((own, axis) => own >= 0 && own < image.size[axis]);
const clamped = (image, at) => at.map((own, axis) => Math.min(Math.max(Math.round(own), 0), image.size[axis] - 1));
const indexAt = (image, at) => image.first + at[0] * image.strides[0] + at[1] * image.strides[1] + at[2] * image.strides[2];
const valueOf = (image, index) => image.offset + image.step * image.levels[index];
const unravelled = (index, [columns, rows]) => [index % columns, Math.floor(index / columns) % rows, Math.floor(index / columns / rows)];
const upright = (image, stored) => image.scan.upright.map(([axis, isBackwards]) => (isBackwards ? image.counts[axis] - 1 - stored[axis] : stored[axis]));
const positionOf = (image, index) => upright(image, unravelled(index, image.counts));

// A move in the patient's millimetres, as one in voxels along the scan's own x, y and z.
function alongScan({ directions, spacing }, move) {
  return directions.map((direction, axis) => direction.reduce((sum, own, part) => sum + own * move[part], 0) / spacing[axis]);
}

function positionOfPoint(image, point) {
  const inScan = alongScan(image.scan, point.map((own, axis) => own - image.scan.origin[axis]));
  return upright(image, inScan.map((own, axis) => (own - image.corner[axis]) / image.every[axis]));
}

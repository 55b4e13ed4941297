// Loading a lesion's voxels, and drawing a plane through them. Axes 0, 1, 2 run to the patient's left, back and head.

const PLANES = {
  axial: { across: 0, down: 1, through: 2, isUpsideDown: false, sides: "RLAP" },
  coronal: { across: 0, down: 2, through: 1, isUpsideDown: true, sides: "RLSI" },
  sagittal: { across: 1, down: 2, through: 0, isUpsideDown: true, sides: "APSI" },
};
const ZOOMED_MARGIN_MM = 12;
const LESIONS_IN_MEMORY = 4;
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
  if (loaded.size > LESIONS_IN_MEMORY) loaded.delete(loaded.keys().next().value);
  return images;
}

async function readImages(id) {
  const script = Object.assign(document.createElement("script"), { src: `slices/${id}.js` });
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
  const [levels, inside] = await Promise.all([inflate(packed.levels), inflate(packed.inside)]);
  const image = { ...packed, levels: new Uint16Array(levels), inside: new Uint8Array(inside) };
  image.strides = [1, image.size[0], image.size[0] * image.size[1]];
  return image;
}

function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

function valueAt(image, at) {
  return image.offset + image.step * image.levels[at[0] + at[1] * image.strides[1] + at[2] * image.strides[2]];
}

// Along one axis: the middle of what is to be seen, in voxels from the edge, and its extent in millimetres.
function frame(image, axis, isZoomed) {
  const [count, spacing] = [image.size[axis], image.spacing[axis]];
  const [from, to] = [image.outlined[axis].indexOf(true), image.outlined[axis].lastIndexOf(true) + 1];
  if (!isZoomed) return { middle: count / 2, extent: count * spacing };
  return { middle: (from + to) / 2, extent: 1.2 * (to - from) * spacing + 2 * ZOOMED_MARGIN_MM };
}

// Where a plane's voxels fall on its canvas, at their true proportions.
function placement(canvas, image, plane, isZoomed) {
  const [columns, rows] = [image.size[plane.across], image.size[plane.down]];
  const [wide, high] = [image.spacing[plane.across], image.spacing[plane.down]];
  const [across, down] = [frame(image, plane.across, isZoomed), frame(image, plane.down, isZoomed)];
  const scale = Math.min(canvas.width / across.extent, canvas.height / down.extent);
  const [width, height] = [wide * scale, high * scale];
  const left = canvas.width / 2 - across.middle * width;
  const top = canvas.height / 2 - (plane.isUpsideDown ? rows - down.middle : down.middle) * height;
  const turned = (row) => (plane.isUpsideDown ? rows - 1 - row : row);
  return { columns, rows, width, height, left, top, scale, turned };
}

function voxelUnder(event, image, plane, { at, isZoomed }) {
  const place = placement(event.currentTarget, image, plane, isZoomed);
  const voxel = [...at];
  voxel[plane.across] = Math.floor((event.offsetX * devicePixelRatio - place.left) / place.width);
  voxel[plane.down] = place.turned(Math.floor((event.offsetY * devicePixelRatio - place.top) / place.height));
  return voxel;
}

function drawPlane(canvas, image, plane, { at, range, hasOutline, isZoomed }) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const place = placement(canvas, image, plane, isZoomed);
  const { columns, rows, width, height, left, top, turned } = place;
  const first = at[plane.through] * image.strides[plane.through];
  const indexOf = (column, row) => first + column * image.strides[plane.across] + turned(row) * image.strides[plane.down];
  const context = canvas.getContext("2d");
  context.drawImage(shaded(image, place, indexOf, range), left, top, columns * width, rows * height);
  if (hasOutline) {
    const isInside = (column, row) => column >= 0 && column < columns && row >= 0 && row < rows && image.inside[indexOf(column, row)] > 0;
    stroke(context, "#f0aa00", edges(place, isInside));
  }
  drawMarks(context, place, plane, at);
}

function shaded(image, { columns, rows }, indexOf, [low, high]) {
  const picture = new ImageData(columns, rows);
  const pixels = picture.data;
  const slope = 255 / (high - low || 1);
  for (let row = 0, pixel = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++, pixel += 4) {
      const shade = (image.offset + image.step * image.levels[indexOf(column, row)] - low) * slope;
      pixels[pixel] = pixels[pixel + 1] = pixels[pixel + 2] = image.inverted ? 255 - shade : shade;
      pixels[pixel + 3] = 255;
    }
  }
  const source = new OffscreenCanvas(columns, rows);
  source.getContext("2d").putImageData(picture, 0, 0);
  return source;
}

// Along the voxels' own borders, so that what is drawn is what is measured.
function edges({ columns, rows, width, height, left, top }, isInside) {
  const lines = [];
  for (let row = 0; row <= rows; row++) {
    for (let column = 0; column <= columns; column++) {
      const [x, y, here] = [left + column * width, top + row * height, isInside(column, row)];
      if (here !== isInside(column - 1, row)) lines.push([x, y, x, y + height]);
      if (here !== isInside(column, row - 1)) lines.push([x, y, x + width, y]);
    }
  }
  return lines;
}

// The patient's sides, a ruler, and ticks at the rim that show where the other two planes cut.
function drawMarks(context, place, plane, at) {
  const [left, top, right, bottom] = [0, 0, context.canvas.width, context.canvas.height];
  const x = place.left + (at[plane.across] + 0.5) * place.width;
  const y = place.top + (place.turned(at[plane.down]) + 0.5) * place.height;
  const unit = 10 * devicePixelRatio;
  stroke(context, "#2f9fe0", [
    [x, top, x, top + unit],
    [x, bottom - unit, x, bottom],
    [left, y, left + unit, y],
    [right - unit, y, right, y],
    [left + unit, bottom - unit, left + unit + 10 * place.scale, bottom - unit],
  ]);
  Object.assign(context, { font: `bold ${1.2 * unit}px system-ui`, fillStyle: "#2f9fe0", textBaseline: "middle" });
  context.fillText("10 mm", left + unit, bottom - 2 * unit);
  context.textAlign = "center";
  const [middle, level, inset] = [(left + right) / 2, (top + bottom) / 2, 2 * unit];
  const spots = [[left + inset, level], [right - inset, level], [middle, top + inset], [middle, bottom - inset]];
  spots.forEach((spot, side) => context.fillText(plane.sides[side], ...spot));
}

function stroke(context, colour, lines) {
  Object.assign(context, { strokeStyle: colour, lineWidth: 1.5 * devicePixelRatio, lineCap: "square" });
  context.beginPath();
  for (const [x, y, toX, toY] of lines) {
    context.moveTo(x, y);
    context.lineTo(toX, toY);
  }
  context.stroke();
}

// A CSS gradient along one axis, bright at the slices that hold some of the outline.
function sliderMarks(image, axis) {
  const count = image.size[axis];
  const stops = image.outlined[axis].map((has, slice) => {
    const [from, to] = [slice - 0.5, slice + 0.5].map((edge) => (100 * edge) / (count - 1 || 1));
    return `${has ? "var(--outline)" : "var(--line)"} ${from}% ${to}%`;
  });
  return `linear-gradient(to right, ${stops.join(", ")})`;
}

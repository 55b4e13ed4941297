// Drawing one plane through a picture. A `look` has the position, window, frame, outlines and labels to draw.

const PLANES = {
  axial: { across: 0, down: 1, through: 2, isUpsideDown: false, sides: "RLAP" },
  coronal: { across: 0, down: 2, through: 1, isUpsideDown: true, sides: "RLSI" },
  sagittal: { across: 1, down: 2, through: 0, isUpsideDown: true, sides: "APSI" },
};
const OUTLINE = "#f0aa00";
const WHEEL_PIXELS_A_SLICE = 40;

// A frame has, along each axis, the middle of what is to be seen, in voxels from the edge, and its extent in mm.
function frameRound(image, slices, marginMm) {
  return slices.map((has, axis) => {
    const [from, to] = [has.indexOf(true), has.lastIndexOf(true) + 1];
    return { middle: (from + to) / 2, extent: 1.2 * (to - from) * image.spacing[axis] + 2 * marginMm };
  });
}

// Where a plane's voxels fall on its canvas, at their true proportions. With no frame, all are seen.
function placement(canvas, image, plane, frame) {
  frame ??= image.size.map((count, axis) => ({ middle: count / 2, extent: count * image.spacing[axis] }));
  const [columns, rows] = [image.size[plane.across], image.size[plane.down]];
  const [across, down] = [frame[plane.across], frame[plane.down]];
  const scale = Math.min(canvas.width / across.extent, canvas.height / down.extent);
  const [width, height] = [image.spacing[plane.across] * scale, image.spacing[plane.down] * scale];
  const left = canvas.width / 2 - across.middle * width;
  const top = canvas.height / 2 - (plane.isUpsideDown ? rows - down.middle : down.middle) * height;
  const turned = (row) => (plane.isUpsideDown ? rows - 1 - row : row);
  const pixelOf = (at) => [left + (at[plane.across] + 0.5) * width, top + (turned(at[plane.down]) + 0.5) * height];
  return { columns, rows, width, height, left, top, scale, turned, pixelOf };
}

function voxelUnder(event, image, plane, { at, frame }) {
  const place = placement(event.currentTarget, image, plane, frame);
  const voxel = [...at];
  voxel[plane.across] = Math.floor((event.offsetX * devicePixelRatio - place.left) / place.width);
  voxel[plane.down] = place.turned(Math.floor((event.offsetY * devicePixelRatio - place.top) / place.height));
  return voxel;
}

// `figure` has a canvas, a slider and a count of slices. `marked` are the slices to mark on the slider.
function drawPlane(figure, image, plane, { at, range, frame, outlines, labels = [], ring, marked }) {
  const [canvas, slider] = [figure.querySelector("canvas"), figure.querySelector("input")];
  Object.assign(slider, { max: image.size[plane.through] - 1, value: at[plane.through] });
  slider.style.setProperty("--marks", sliderMarks(marked[plane.through]));
  figure.querySelector("output").textContent = `${at[plane.through] + 1} / ${image.size[plane.through]}`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const place = placement(canvas, image, plane, frame);
  const { columns, rows, width, height, left, top, turned } = place;
  const first = image.first + at[plane.through] * image.strides[plane.through];
  const indexOf = (column, row) => first + column * image.strides[plane.across] + turned(row) * image.strides[plane.down];
  const context = canvas.getContext("2d");
  context.drawImage(shaded(image, place, indexOf, range), left, top, columns * width, rows * height);
  for (const { inside, colour, thickness } of outlines) {
    const isInside = (column, row) => column >= 0 && column < columns && row >= 0 && row < rows && inside[indexOf(column, row)] > 0;
    stroke(context, colour, edges(place, isInside), thickness);
  }
  for (const label of labels) write(context, label.text, ...place.pixelOf(label.at), 13);
  if (ring) {
    Object.assign(context, { strokeStyle: "#fff", lineWidth: devicePixelRatio });
    context.beginPath();
    context.arc(...place.pixelOf(ring.at), ring.radiusMm * place.scale, 0, 2 * Math.PI);
    context.stroke();
  }
  drawMarks(context, place, plane, at);
}

function shaded(image, { columns, rows }, indexOf, [low, high]) {
  const picture = new ImageData(columns, rows);
  const pixels = picture.data;
  const slope = 255 / (high - low || 1);
  for (let row = 0, pixel = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++, pixel += 4) {
      const shade = (valueOf(image, indexOf(column, row)) - low) * slope;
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

// The patient's sides, a ruler, and ticks at the edge that show where the other two planes cut.
function drawMarks(context, place, plane, at) {
  const [right, bottom, [x, y], unit] = [context.canvas.width, context.canvas.height, place.pixelOf(at), 10 * devicePixelRatio];
  stroke(context, "#2f9fe0", [
    [x, 0, x, unit],
    [x, bottom - unit, x, bottom],
    [0, y, unit, y],
    [right - unit, y, right, y],
    [unit, bottom - unit, unit + 10 * place.scale, bottom - unit],
  ]);
  write(context, "10 mm", 3 * unit, bottom - 2.2 * unit, 12);
  const inset = 2.2 * unit;
  const spots = [[inset, bottom / 2], [right - inset, bottom / 2], [right / 2, inset], [right / 2, bottom - inset]];
  spots.forEach((spot, side) => write(context, plane.sides[side], ...spot, 18));
}

// White with a black edge, to be read on any tissue.
function write(context, text, x, y, size) {
  Object.assign(context, { font: `bold ${size * devicePixelRatio}px system-ui`, textAlign: "center", textBaseline: "middle" });
  Object.assign(context, { fillStyle: "#fff", strokeStyle: "#000", lineWidth: 4 * devicePixelRatio, lineJoin: "round" });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}

function stroke(context, colour, lines, thickness = 1.5) {
  Object.assign(context, { strokeStyle: colour, lineWidth: thickness * devicePixelRatio, lineCap: "square" });
  context.beginPath();
  for (const [x, y, toX, toY] of lines) {
    context.moveTo(x, y);
    context.lineTo(toX, toY);
  }
  context.stroke();
}

// A CSS gradient, bright at the slices that hold some of the outline.
function sliderMarks(slices) {
  const stops = slices.map((has, slice) => {
    const [from, to] = [slice - 0.5, slice + 0.5].map((edge) => (100 * edge) / (slices.length - 1 || 1));
    return `${has ? "var(--outline)" : "var(--line)"} ${from}% ${to}%`;
  });
  return `linear-gradient(to right, ${stops.join(", ")})`;
}

function onWheel(canvas, scroll) {
  let turned = 0; // a touchpad sends many small steps, and a wheel one large one for each notch
  canvas.onwheel = (event) => {
    event.preventDefault();
    turned += event.deltaY;
    if (Math.abs(turned) < WHEEL_PIXELS_A_SLICE) return;
    scroll(-Math.sign(turned));
    turned = 0;
  };
}

const chosenWindows = new Map(); // by the image's name, from one item to the next
const windowOf = (image) => image.windows.find((own) => own.name === chosenWindows.get(image.name)) ?? image.windows[0];

function offerWindows(image) {
  element("window").replaceChildren(...image.windows.map((own) => new Option(own.name)));
  element("window").value = windowOf(image).name;
  element("window").onchange = () => {
    chosenWindows.set(image.name, element("window").value);
    element("window").blur();
    draw();
  };
}

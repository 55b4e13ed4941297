// A lesion in three planes, on each of its images. `view.lengths` is the outline that is shown, and so decided on.

const ZOOMED_MARGIN_MM = 12;
const RIM_COLOURS = ["#4fd6c2", "#c9a2ff", "#9be564", "#ff9ecb"];
const view = { images: null, image: null, imageName: "", at: [0, 0, 0], large: "axial", lengths: [], ring: null };

function showLesion(images) {
  const choices = images.map((image) => button(image.name, () => showImage(image)));
  element("images").replaceChildren(...(images.length > 1 ? [...choices, make("kbd", { textContent: "I" })] : []));
  Object.assign(view, { images, image: images[0], ring: null });
  const { now, leader } = ofItem(current);
  const preferred = view.imageName;
  showOutline(current.edit ?? (now.find(isMine) ?? leader)?.voxels?.lengths ?? images[0].drawn);
  reframe();
  showImage(images.find((image) => image.name === preferred) ?? images[0]);
}

// Only the outlined image can show any version. The others have it as it was drawn, or as a run last carried it over.
function showOutline(lengths) {
  const [image, outlined] = [view.image, view.images[0]];
  const isAsWritten = isSame(lengths, outlined.outline);
  const isCarried = isAsWritten || isSame(lengths, outlined.drawn);
  const own = image === outlined ? lengths : isAsWritten ? image.outline : image.drawn;
  const parts = partsOf(image, own);
  const rims = isAsWritten ? image.rims : [];
  Object.assign(view, { lengths, parts, part: 0, inside: unpacked(image, own), extent: extentOf(image, parts.flat()) });
  view.rims = rims.map(([, rim], number) => ({ inside: unpacked(image, rim), colour: RIM_COLOURS[number % RIM_COLOURS.length], thickness: 0.8 }));
  const notes = [
    image !== outlined && !isCarried && `This image shows the outline as drawn. The run carries the correction over from ${outlined.name}.`,
    image.rims.length && (isAsWritten ? "After a correction, the run works out rims again." : "Rims are hidden, since the run works them out again from this outline."),
  ];
  element("legend").replaceChildren(
    ...rims.map(([name], number) => make("b", { textContent: `— ${name}`, style: `color: ${view.rims[number].colour}` })),
    notes.filter(Boolean).join(" "),
  );
  element("part").hidden = parts.length < 2;
  showEditing();
}

// The frame stays still while the outline is edited.
function reframe() {
  if (!view.parts.length) return Object.assign(view, { frame: null, at: clamped(view.image, view.at) });
  Object.assign(view, { frame: frameRound(view.image, view.extent.slices, ZOOMED_MARGIN_MM), at: extentOf(view.image, view.parts[0]).middle });
}

// The same spot on another scan is as many millimetres from the outline's centre.
function showImage(image) {
  if (!view.images) return;
  if (image !== view.image) {
    const centreOf = (own) => extentOf(own, indicesOf(own, own.drawn)).centre;
    const [from, fromCentre, toCentre] = [view.image, centreOf(view.image), centreOf(image)];
    const at = view.at.map((own, axis) => toCentre[axis] + ((own - fromCentre[axis]) * from.spacing[axis]) / image.spacing[axis]);
    view.image = image;
    showOutline(view.lengths);
    reframe();
    view.at = at;
  }
  view.imageName = image.name;
  element("images").querySelectorAll("button").forEach((own, number) => (own.ariaPressed = view.images[number] === image));
  offerWindows(image);
  moveTo(view.at);
}

function nextImage() {
  if (view.images) showImage(view.images[(view.images.indexOf(view.image) + 1) % view.images.length]);
}

function nextPart() {
  if (!view.images || !view.parts.length) return;
  view.part = (view.part + 1) % view.parts.length;
  moveTo(extentOf(view.image, view.parts[view.part]).middle);
}

function moveTo(at) {
  view.at = clamped(view.image, at);
  drawLesion();
}

function moveAlong(name, slice) {
  if (view.images) moveTo(view.at.with(PLANES[name].through, slice));
}

function scrollLesion(name, slices) {
  moveAlong(name, view.at[PLANES[name].through] + slices);
}

function look() {
  return {
    at: view.at,
    range: windowOf(view.image).range,
    frame: element("zoom").checked ? view.frame : null,
    outlines: element("outline").checked ? [...view.rims, { inside: view.inside, colour: OUTLINE }] : [],
    marked: view.extent.slices,
  };
}

function drawLesion(names = Object.keys(PLANES)) {
  if (!view.images) return;
  for (const name of names) {
    drawPlane(element(name), view.image, PLANES[name], { ...look(), ring: view.ring?.plane === name ? view.ring : null });
  }
  element("part-label").textContent = `Part ${view.part + 1} of ${view.parts.length}`;
  showValue(view.at);
}

function showValue(at) {
  if (!isWithin(view.image, at)) return;
  element("value").textContent = `${Number(valueOf(view.image, indexAt(view.image, at)).toPrecision(4))} ${view.image.unit}`;
}

function listenToPlane(name) {
  const canvas = element(name).querySelector("canvas");
  onWheel(canvas, (slices) => scrollLesion(name, slices));
  canvas.onpointerdown = canvas.onpointermove = canvas.onpointerup = canvas.onpointerleave = canvas.onpointercancel = (event) => {
    if (!view.images) return;
    const voxel = voxelUnder(event, view.image, PLANES[name], look());
    if (activeTool() !== "move") useTool(event, name, voxel);
    else if (event.buttons === 1) moveTo(voxel);
    showValue(voxel);
  };
  element(name).querySelector("button").onclick = () => showLarge(name);
  element(name).querySelector("input").oninput = (event) => moveAlong(name, event.target.valueAsNumber);
}

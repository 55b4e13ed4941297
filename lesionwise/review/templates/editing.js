// Correcting an outline. An item's `edit` is its reader's work so far, and becomes a decision when it is accepted.

const TOOLS = ["move", "brush", "eraser", "remove-part"];
let tool = "move";
let lastPainted = null;

const hasEveryVoxel = () => view.images[0].every[0] === 1;
const activeTool = () => (view.image === view.images[0] && hasEveryVoxel() ? tool : "move");

function chooseTool(name) {
  tool = name;
  view.ring = null;
  if (!view.images) return;
  if (name !== "move") showImage(view.images[0]);
  showEditing();
  drawLesion();
}

// Each outline that there is to choose from.
function versions() {
  const corrections = ofItem(current).now.filter((own) => own.voxels);
  return [
    { name: "As drawn", lengths: view.images[0].drawn, file: current.mask },
    ...corrections.map((own) => ({ name: `By ${own.reader ?? `row ${own.row}`}`, lengths: own.voxels.lengths, file: current.masks[own.id] })),
    ...(current.edit ? [{ name: "Your edit", lengths: current.edit }] : []),
  ];
}

function showEditing() {
  const [all, outlined] = [versions(), view.images[0]];
  const shown = all.find((own) => isSame(own.lengths, view.lengths));
  const choices = all.map((own) => Object.assign(button(own.name, () => showVersion(own.lengths)), { ariaPressed: isSame(own.lengths, view.lengths) }));
  element("versions").replaceChildren(...(all.length > 1 ? choices : []));
  element("volume").textContent = ` · ${millilitres(volumeOf(outlined, view.lengths))}`;
  element("accept-label").textContent = shown === all[0] ? "Accept" : "Accept correction";
  element("mask-file").textContent = shown?.file ?? current.mask;
  element("unit").textContent = outlined.unit;
  element("by-hand").hidden = !hasEveryVoxel();
  element("too-large").hidden = hasEveryVoxel();
  element("undo-edit").disabled = !current.undo?.length;
  for (const name of TOOLS) element(name).ariaPressed = name === activeTool();
}

function showVersion(lengths) {
  showOutline(lengths);
  drawLesion();
}

function applyEdit(lengths) {
  if (isSame(lengths, view.lengths)) return;
  (current.undo ??= []).push({ edit: current.edit, shown: view.lengths });
  current.edit = lengths;
  showVersion(lengths);
  showProgress();
}

function undoEdit() {
  if (!view.images || !current.undo?.length) return;
  const { edit, shown } = current.undo.pop();
  current.edit = edit;
  showVersion(shown);
  showProgress();
}

function takeOut(indices) {
  for (const index of indices) view.inside[index] = 0;
  applyEdit(runLengths(view.inside, view.image));
}

function keepRange() {
  if (!view.images) return;
  showImage(view.images[0]);
  const [low, high] = ["lowest", "highest"].map((id) => element(id).valueAsNumber); // an empty one is no bound
  const outside = view.parts.flat().filter((index) => valueOf(view.image, index) < low || valueOf(view.image, index) > high);
  takeOut(outside);
  tell(`${counted(outside.length, "voxel")} taken out.`);
}

function keepLargestPart() {
  if (!view.images) return;
  showImage(view.images[0]);
  takeOut(view.parts.slice(1).flat());
}

function useTool(event, name, voxel) {
  const isPressed = event.type === "pointerdown" && event.button === 0;
  if (tool === "remove-part") {
    const index = isWithin(view.image, voxel) && indexAt(view.image, voxel);
    if (isPressed) takeOut(view.parts.find((part) => part.includes(index)) ?? []);
    return;
  }
  const radiusMm = element("brush-size").valueAsNumber / 2 || 0;
  view.ring = event.type === "pointerleave" ? null : { plane: name, at: voxel, radiusMm };
  if (isPressed) {
    event.currentTarget.setPointerCapture(event.pointerId);
    element("outline").checked = true;
    lastPainted = voxel;
  }
  if (lastPainted && ["pointerdown", "pointermove"].includes(event.type)) {
    paint(PLANES[name], lastPainted, voxel, radiusMm);
    lastPainted = voxel;
  } else {
    endStroke();
  }
  drawLesion([name]);
}

function endStroke() {
  if (!lastPainted) return;
  lastPainted = null;
  applyEdit(runLengths(view.inside, view.image));
}

// Discs along a line, in the slice where it ends.
function paint({ across, down }, from, to, radiusMm) {
  const [image, steps] = [view.image, Math.max(Math.abs(to[across] - from[across]), Math.abs(to[down] - from[down]), 1)];
  const [wide, high] = [image.spacing[across], image.spacing[down]];
  for (let step = 1; step <= steps; step++) {
    const [column, row] = [across, down].map((axis) => Math.round(from[axis] + ((to[axis] - from[axis]) * step) / steps));
    for (let x = -Math.floor(radiusMm / wide); x * wide <= radiusMm; x++) {
      for (let y = -Math.floor(radiusMm / high); y * high <= radiusMm; y++) {
        const at = to.with(across, column + x).with(down, row + y);
        if (Math.hypot(x * wide, y * high) <= radiusMm && isWithin(image, at)) view.inside[indexAt(image, at)] = tool === "brush" ? 1 : 0;
      }
    }
  }
}

async function loadMask(file) {
  const [item, images] = [current, view.images];
  if (!images) return;
  try {
    const lengths = await outlineInNrrd(file, images[0].scan);
    if (item !== current || !view.images) return;
    if (!eachVoxel(images[0], lengths, () => {})) throw new Error("it reaches beyond what this page shows. A row in review.csv can still name it");
    tell(isSame(lengths, images[0].drawn) ? `${file.name} has no edit. Was it saved elsewhere?` : `This is ${file.name}. Check it, and accept it.`);
    applyEdit(lengths);
    reframe();
    drawLesion();
  } catch (error) {
    tell(`${file.name} was not loaded: ${error.message}.`);
  }
}

// What Accept says of the outline on the screen, or why it cannot.
function acceptOutline() {
  const [outlined, lengths] = [view.images[0], view.lengths];
  if (isSame(lengths, outlined.drawn)) return { decision: "accept" };
  if (!lengths.length) return { refusal: "Nothing is left of the outline. Undo, or reject the lesion." };
  if (!eachVoxel(outlined, lengths, () => {})) return { refusal: "Part of this correction is beyond the pictures. Run lesionwise review again to see it." };
  return { decision: "replace", voxels: { size: outlined.scan.size, lengths } };
}

// Two visits' scans side by side, each at the lesion of one link, or where that lesion would lie.

const PAIR_MARGIN_MM = 60;
const OTHER_OUTLINE = "#56b4e9";
let panes = null; // the earlier and the later
let wantedLink = null;

// Returns whether the scans could be loaded.
async function showPair(link) {
  const [item, visits] = [current, [link.earlier_visit, current.visit]];
  [panes, wantedLink] = [null, link];
  for (const canvas of element("pair").querySelectorAll("canvas")) canvas.width = 0;
  const files = visits.map((visit) => item.patient.overviews.find((own) => own.visit === visit)?.slices);
  const images = await Promise.all(files.map(loadImages)).catch(() => null);
  if (item !== current || link !== wantedLink || !images) return Boolean(images);
  const [earlier, later] = images.map(([image]) => withExtents(image));
  panes = [
    pane("earlier", earlier, visits[0], link.earlier_lesion, () => expectedIn(earlier, later, link, "lesion")),
    pane("later", later, visits[1], link.lesion, () => expectedIn(later, earlier, link, "earlier_lesion")),
  ];
  for (const axis of [0, 1, 2]) {
    const extent = Math.max(...panes.map(({ frame }) => frame[axis].extent)); // so that both have one scale
    for (const { frame } of panes) frame[axis].extent = extent;
  }
  offerWindows(later);
  drawPair();
  return true;
}

function withExtents(image) {
  if (image.extents) return image;
  image.extents = new Map(image.lesions.map(([name, lengths]) => [name, { lengths, ...extentOf(image, indicesOf(image, lengths)) }]));
  image.everyLesion = new Uint8Array(image.levels.length);
  for (const [, lengths] of image.lesions) eachVoxel(image, lengths, (index) => (image.everyLesion[index] = 1));
  return image;
}

function pane(id, image, visit, name, expected) {
  const extent = image.extents.get(name);
  const at = clamped(image, extent?.middle ?? expected());
  const slices = extent?.slices ?? image.size.map((count, axis) => Array.from({ length: count }, (_, slice) => slice === at[axis]));
  const what = extent ? `${name} · ${millilitres(volumeOf(image, extent.lengths))}` : "about where it would lie";
  element(id).querySelector("strong").textContent = `${visit} · ${what}`;
  const outlines = [{ inside: image.everyLesion, colour: OTHER_OUTLINE }, { inside: unpacked(image, extent?.lengths ?? []), colour: OUTLINE }];
  return { id, image, at, outlines, marked: slices, frame: frameRound(image, slices, PAIR_MARGIN_MM), ring: extent ? null : { at, radiusMm: 10 } };
}

// Where the matcher expected a lesion; or else as far as a matched lesion moved, its own former partner if it had one.
function expectedIn(image, other, link, side) {
  if (link.place?.length) return positionOfPoint(image, link.place);
  const opposite = side === "lesion" ? "earlier_lesion" : "lesion";
  const pairs = current.links.filter((own) => isPair(own) && own.earlier_visit === link.earlier_visit);
  const guide = pairs.find((own) => own[side] === link[side]) ?? pairs[0];
  const centre = (own, name) => own.extents.get(name)?.centre ?? own.size.map((count) => count / 2);
  const [lesion, from, to] = [centre(other, link[side]), centre(other, guide?.[side]), centre(image, guide?.[opposite])];
  return to.map((own, axis) => own + ((lesion[axis] - from[axis]) * other.spacing[axis]) / image.spacing[axis]);
}

function drawPair() {
  const plane = PLANES[view.large];
  element("pair-planes").querySelectorAll("button").forEach((own, number) => (own.ariaPressed = Object.keys(PLANES)[number] === view.large));
  for (const { id, image, at: exactly, outlines, frame, ...rest } of panes ?? []) {
    const at = clamped(image, exactly);
    const labels = [...image.extents].filter(([, own]) => own.slices[plane.through][at[plane.through]]).map(([text, own]) => {
      const top = own.slices[plane.down][plane.isUpsideDown ? "lastIndexOf" : "indexOf"](true);
      return { text, at: own.centre.with(plane.down, top + (plane.isUpsideDown ? 4 : -4) / image.spacing[plane.down]) };
    });
    const drawn = element("outline").checked ? { outlines, labels } : { outlines: [] };
    const { range } = image.windows.find((own) => own.name === element("window").value) ?? image.windows[0];
    drawPlane(element(id), image, plane, { ...rest, ...drawn, at, range, frame: element("zoom").checked ? frame : null });
  }
}

// Both move by the same millimetres, so that they stay level.
function scrollPair(slices) {
  if (!panes) return;
  const axis = PLANES[view.large].through;
  const step = Math.min(...panes.map(({ image }) => image.spacing[axis]));
  const moved = panes.map(({ image, at }) => at.with(axis, at[axis] + (slices * step) / image.spacing[axis]));
  if (!moved.some((at, number) => isWithin(panes[number].image, at))) return;
  panes.forEach((own, number) => (own.at = moved[number]));
  drawPair();
}

function listenToPair() {
  ["earlier", "later"].forEach((id, number) => {
    onWheel(element(id).querySelector("canvas"), scrollPair);
    element(id).querySelector("input").oninput = (event) => {
      if (panes) panes[number].at = panes[number].at.with(PLANES[view.large].through, event.target.valueAsNumber);
      drawPair();
    };
  });
  element("pair-planes").querySelectorAll("button").forEach((own, number) => (own.onclick = () => showLarge(Object.keys(PLANES)[number])));
}

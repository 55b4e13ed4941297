// The page itself. Users' text reaches it through `textContent` alone.

const element = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const WORDS = { accept: "Accepted", reject: "Rejected", replace: "Replaced" };
const USUAL_REASONS = {
  lesion: ["not on the lesion", "includes other tissue", "misses part of the lesion", "not a tumour", "artefact"],
  patient: ["wrong scan", "artefact", "poor image quality", "a lesion is not outlined"],
};
const WHEEL_PIXELS_A_SLICE = 40;

const view = { place: 0, images: null, imageNumber: 0, at: [0, 0, 0], large: "axial", part: 0, windows: {} };
const currentLesion = () => review.lesions[view.place];
const currentImage = () => view.images[view.imageNumber];
const patientOf = (lesion) => review.patients[lesion.patient];
const items = review.lesions.map(listItem);

function listItem(lesion, place) {
  const item = make("li", { onclick: () => showLesion(place) });
  item.append(make("span", { textContent: `${patientOf(lesion).name} · ${lesion.name}` }), make("small"));
  return item;
}

function inWords({ decision, reason, isPatients }) {
  const verb = isPatients ? `Patient ${WORDS[decision].toLowerCase()}` : WORDS[decision];
  return decision ? [verb, reason].filter(Boolean).join(": ") : "";
}

function doubtsInWords(doubts) {
  if (!doubts) return "Not checked for doubts, since it was left out when this page was written.";
  return doubts.length ? `In doubt: ${doubts.join("; ")}.` : "No doubts.";
}

function showProgress() {
  const counts = { accept: 0, reject: 0, replace: 0, "": 0 };
  review.lesions.forEach((lesion, place) => {
    const own = standing(lesion);
    const [item, text] = [items[place], inWords(own) || lesion.doubts?.[0] || lesion.volume];
    counts[own.decision]++;
    if (item.lastChild.textContent !== text) item.lastChild.textContent = text;
    if (item.className !== own.decision) item.className = own.decision;
  });
  const [total, waiting] = [review.lesions.length, unsaved().length];
  Object.assign(element("progress"), { max: total || 1, value: total - counts[""] });
  element("counts").textContent =
    `${total - counts[""]} of ${total} decided: ${counts.accept} accepted, ${counts.reject} rejected, ${counts.replace} replaced`;
  const where = subjects.some((own) => own.made) ? "Put the saved review.csv in this page's folder, over the old one." : "";
  const risk = canKeep ? "" : " This browser cannot keep them over a reload.";
  element("unsaved").textContent = waiting ? `${waiting} not saved yet.${risk}` : where;
  if (total) showDecision();
}

function showDecision() {
  const own = standing(currentLesion());
  Object.assign(element("decision"), { textContent: inWords(own), className: own.decision });
  for (const name of Object.keys(WORDS)) element(name).ariaPressed = own.decision === name && !own.isPatients;
  element("reject-patient").ariaPressed = own.decision === "reject" && Boolean(own.isPatients);
}

async function showLesion(place) {
  const lesion = review.lesions[place];
  if (!lesion) return;
  items[view.place].ariaCurrent = false;
  items[place].ariaCurrent = true;
  items[place].scrollIntoView({ block: "nearest" });
  Object.assign(view, { place, images: null, part: 0 });
  element("title").textContent = `${patientOf(lesion).name} · ${lesion.name} · ${lesion.volume}`;
  element("doubts").textContent = doubtsInWords(lesion.doubts);
  element("doubts").className = lesion.doubts?.length ? "some" : "";
  element("remarks").textContent = lesion.remarks.join(" ");
  element("scan-file").textContent = lesion.scan;
  element("mask-file").textContent = lesion.mask;
  element("trouble").hidden = true;
  showDecision();
  // One lesion's picture must never stand under another's name.
  for (const canvas of document.querySelectorAll("canvas")) canvas.width = 0;
  element("planes").ariaBusy = true;
  await new Promise(requestAnimationFrame); // a held key passes lesions faster than they load
  if (lesion !== currentLesion()) return;
  const images = await loadImages(lesion.id).catch(() => null);
  if (lesion !== currentLesion()) return;
  element("planes").ariaBusy = false;
  if (!images) {
    const textContent = `The pictures, in slices/${lesion.id}.js, are missing or damaged. Keep this page in its folder, or run lesionwise review again.`;
    Object.assign(element("trouble"), { textContent, hidden: false });
    return;
  }
  showImages(images);
  if (review.lesions[place + 1]) loadImages(review.lesions[place + 1].id).catch(() => null);
}

function showImages(images) {
  const buttons = images.map((image, number) => make("button", { textContent: image.name, onclick: () => showImage(number) }));
  element("images").replaceChildren(...(images.length > 1 ? [...buttons, make("kbd", { textContent: "I" })] : []));
  Object.assign(view, { images, imageNumber: 0, at: images[0].parts[0] });
  showImage(0);
}

// The same spot on another scan is as many millimetres from the outline's centre.
function showImage(number) {
  if (!view.images) return;
  const [from, to] = [currentImage(), view.images[number]];
  const at = view.at.map((own, axis) => to.centre[axis] + ((own - from.centre[axis]) * from.spacing[axis]) / to.spacing[axis]);
  view.imageNumber = number;
  element("images").querySelectorAll("button").forEach((button, own) => (button.ariaPressed = own === number));
  element("window").replaceChildren(...to.windows.map((own) => new Option(own.name)));
  element("window").selectedIndex = Math.max(0, to.windows.findIndex((own) => own.name === view.windows[to.name]));
  element("part").hidden = to.parts.length < 2;
  for (const [name, plane] of Object.entries(PLANES)) {
    const slider = element(name).querySelector("input");
    slider.max = to.size[plane.through] - 1;
    slider.style.setProperty("--marks", sliderMarks(to, plane.through));
  }
  moveTo(at);
}

function moveTo(at) {
  view.at = at.map((own, axis) => Math.min(Math.max(Math.round(own), 0), currentImage().size[axis] - 1));
  draw();
}

function moveAlong(name, slice) {
  if (view.images) moveTo(view.at.with(PLANES[name].through, slice));
}

function scrollPlane(name, slices) {
  moveAlong(name, view.at[PLANES[name].through] + slices);
}

function look() {
  const { range } = currentImage().windows[element("window").selectedIndex];
  return { at: view.at, range, hasOutline: element("outline").checked, isZoomed: element("zoom").checked };
}

function draw() {
  for (const name of Object.keys(PLANES)) element(name).classList.toggle("large", name === view.large);
  if (!view.images) return;
  const image = currentImage();
  for (const [name, plane] of Object.entries(PLANES)) {
    const [figure, slice] = [element(name), view.at[plane.through]];
    figure.querySelector("input").value = slice;
    figure.querySelector("output").textContent = `${slice + 1} / ${image.size[plane.through]}`;
    drawPlane(figure.querySelector("canvas"), image, plane, look());
  }
  element("part-label").textContent = `Part ${(view.part % image.parts.length) + 1} of ${image.parts.length}`;
  showValue(view.at);
}

function showValue(at) {
  const image = currentImage();
  if (at.some((own, axis) => own < 0 || own >= image.size[axis])) return;
  element("value").textContent = `${Number(valueAt(image, at).toPrecision(4))} ${image.unit}`;
}

function showLarge(name) {
  view.large = name;
  draw();
}

function nextPart() {
  if (view.images) moveTo(currentImage().parts[++view.part % currentImage().parts.length]);
}

function chooseWindow(step) {
  if (!view.images) return;
  const select = element("window");
  select.selectedIndex = (select.selectedIndex + step) % select.length;
  view.windows[currentImage().name] = select.value;
  draw();
}

function decideAndGoOn(subject, decision, reason = "") {
  decide(subject, { decision, reason: reason.trim().replace(/\s+/g, " ") });
  showProgress();
  const isOpen = (lesion) => !standing(lesion).decision;
  const later = review.lesions.findIndex((lesion, place) => place > view.place && isOpen(lesion));
  showLesion(later >= 0 ? later : review.lesions.findIndex(isOpen));
}

// A lesion cannot be passed before it has been shown.
function approve(decision) {
  if (view.images) decideAndGoOn(currentLesion(), decision);
}

function askWhy(what) {
  const lesion = currentLesion();
  const subject = what === "patient" ? patientOf(lesion) : lesion;
  const confirm = (reason) => {
    element("why").close();
    decideAndGoOn(subject, "reject", reason);
  };
  element("question").textContent = `Why reject ${what === "patient" ? "the whole of " : ""}${subject.name}?`;
  element("reason").value = decisionOf(subject).reason;
  element("reasons").replaceChildren(
    ...USUAL_REASONS[what].map((reason) => make("button", { type: "button", textContent: reason, onclick: () => confirm(reason) })),
  );
  element("why").onsubmit = (event) => {
    event.preventDefault();
    confirm(element("reason").value);
  };
  element("why").showModal();
  element("reason").select();
}

function undecide() {
  const lesion = currentLesion();
  decide(standing(lesion).isPatients ? patientOf(lesion) : lesion, UNDECIDED);
  showProgress();
}

function save() {
  const href = URL.createObjectURL(new Blob([asCsv()], { type: "text/csv" }));
  make("a", { href, download: "review.csv" }).click();
  markSaved();
  showProgress();
}

const BUTTONS = {
  previous: ["arrowleft", () => showLesion(view.place - 1)],
  next: ["arrowright", () => showLesion(view.place + 1)],
  accept: ["a", () => approve("accept")],
  replace: ["e", () => approve("replace")],
  reject: ["r", () => askWhy("lesion")],
  "reject-patient": ["x", () => askWhy("patient")],
  undo: ["u", undecide],
  part: ["p", nextPart],
  save: ["s", save],
};
const KEYS = {
  ...Object.fromEntries(Object.values(BUTTONS)),
  ...Object.fromEntries(Object.keys(PLANES).map((name, number) => [number + 1, () => showLarge(name)])),
  arrowup: () => scrollPlane(view.large, 1),
  arrowdown: () => scrollPlane(view.large, -1),
  w: () => chooseWindow(1),
  o: () => element("outline").click(),
  z: () => element("zoom").click(),
  i: () => showImage((view.imageNumber + 1) % view.images?.length),
};

function onKey(event) {
  const key = event.key.toLowerCase();
  if (element("why").open || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(KEYS, key)) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) KEYS[key]();
}

function listenToPlane(name, plane) {
  const canvas = element(name).querySelector("canvas");
  let turned = 0; // a touchpad sends many small steps, and a wheel one large one for each notch
  canvas.onwheel = (event) => {
    event.preventDefault();
    turned += event.deltaY;
    if (Math.abs(turned) < WHEEL_PIXELS_A_SLICE) return;
    scrollPlane(name, -Math.sign(turned));
    turned = 0;
  };
  canvas.onpointerdown = canvas.onpointermove = (event) => {
    if (!view.images) return;
    const voxel = voxelUnder(event, currentImage(), plane, look());
    if (event.buttons === 1) moveTo(voxel);
    else showValue(voxel);
  };
  element(name).querySelector("button").onclick = () => showLarge(name);
  element(name).querySelector("input").oninput = (event) => moveAlong(name, event.target.valueAsNumber);
}

function start() {
  recall();
  element("list").append(...items);
  element("save").onclick = save;
  showProgress();
  element(items.length ? "lesion" : "nothing").hidden = false;
  if (!items.length) return;
  for (const [id, [, action]] of Object.entries(BUTTONS)) {
    element(id).onclick = (event) => {
      const wouldDecideTwo = event.detail > 1 && id in WORDS; // the second half of a double click
      if (!wouldDecideTwo) action();
    };
  }
  for (const [name, plane] of Object.entries(PLANES)) listenToPlane(name, plane);
  element("window").onchange = () => chooseWindow(0);
  element("outline").onchange = element("zoom").onchange = draw;
  element("cancel").onclick = () => element("why").close();
  document.onkeydown = onKey;
  new ResizeObserver(draw).observe(element("planes"));
  onstorage = () => {
    recall(); // another tab has decided something
    showProgress();
  };
  onbeforeunload = (event) => {
    if (!canKeep && unsaved().length) event.preventDefault();
  };
  showLesion(Math.max(0, review.lesions.findIndex((lesion) => !standing(lesion).decision)));
}

start();

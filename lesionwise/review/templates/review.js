// The page as a whole: who is reading, which item is shown, and the keys and buttons.

const QUESTIONS = {
  lesion: "Does the outline hold this lesion and nothing else? Accept it, correct it, or reject it.",
  links: "Is each lesion paired with itself on the other scan? Click a row to see it, change what is wrong, and confirm.",
};

async function goTo(item) {
  if (!item) return;
  endStroke();
  if (current) current.entry.ariaCurrent = false;
  [current, lastStep, view.images, panes, tool] = [item, null, null, null, "move"];
  item.entry.ariaCurrent = true;
  item.entry.scrollIntoView({ block: "nearest" });
  describe(item);
  // One lesion's picture must never stand under another's name.
  for (const canvas of document.querySelectorAll("canvas")) canvas.width = 0;
  element("item").ariaBusy = true;
  await new Promise(requestAnimationFrame); // a held key passes items faster than they load
  if (item !== current) return;
  const shown = await (item.links ? startLinking() : loadImages(item.slices).catch(() => null));
  if (item !== current) return;
  if (shown && !item.links) showLesion(shown);
  if (!shown) tell("The pictures are missing or damaged. Keep this page in its folder, or run lesionwise review again.");
  element("item").ariaBusy = false;
  const next = neighbour(1);
  if (next?.slices) loadImages(next.slices).catch(() => null);
}

function describe(item) {
  element("item").className = item.links ? "of-links" : "of-lesion";
  element("title").textContent = `${patientName(item.patient)} · ${itemName(item)}`;
  element("asked").textContent = QUESTIONS[item.links ? "links" : "lesion"];
  element("scan-file").textContent = item.scan;
  for (const id of ["volume", "versions", "links", "legend", "value"]) element(id).replaceChildren();
  tell(item.isMaskEdited && !item.standing.state ? "The mask's file has been edited, and that is not shown here. To use it, press Load mask." : "");
  showDoubts(item);
  showDecision();
}

// They stay as they are while the outline is edited, or the picture would move under the brush.
function showDoubts(item) {
  const line = ({ fact, advice }, of) => {
    const text = make("p", { textContent: ` ${of}, ${fact}.` });
    text.prepend(make("strong", { textContent: advice }));
    return text;
  };
  const lines = item.links ? [] : [...item.doubts.map((own) => line(own, "As drawn")), ...item.correctionDoubts.map((own) => line(own, "As corrected"))];
  element("doubts").replaceChildren(...lines);
}

function showDecision() {
  const { state, level } = current.standing;
  Object.assign(element("decision"), { textContent: inFull(current), className: state });
  const isOwn = level === "own" && Boolean(mineOn(current));
  element("accept").ariaPressed = isOwn && ["accept", "replace"].includes(state);
  element("reject").ariaPressed = isOwn && state === "reject";
  element("reject-patient").ariaPressed = Boolean(mineOn(current.patient));
}

function neighbour(step) {
  const place = items.indexOf(current);
  return (step > 0 ? items.slice(place + 1) : items.slice(0, place).reverse()).find((item) => item.isListed);
}

function draw() {
  for (const name of Object.keys(PLANES)) element(name).classList.toggle("large", name === view.large);
  drawLesion();
  drawPair();
}

function showLarge(name) {
  view.large = name;
  draw();
}

function scrollSlices(slices) {
  scrollLesion(view.large, slices);
  scrollPair(slices);
}

function nextWindow() {
  const select = element("window");
  select.selectedIndex = (select.selectedIndex + 1) % select.length;
  select.onchange?.();
}

function save() {
  lastSaved = saveFile();
  showProgress();
}

const BUTTONS = {
  previous: ["arrowleft", () => goTo(neighbour(-1))],
  next: ["arrowright", () => goTo(neighbour(1))],
  accept: ["a", accept],
  reject: ["r", () => askWhy("lesion")],
  "reject-patient": ["x", () => askWhy("patient")],
  undecide: ["u", undecide],
  part: ["p", nextPart],
  save: ["s", save],
  move: ["m", () => chooseTool("move")],
  brush: ["b", () => chooseTool("brush")],
  eraser: ["e", () => chooseTool("eraser")],
  "remove-part": ["d", () => chooseTool("remove-part")],
  "undo-edit": ["control+z", undoEdit],
};
const KEYS = {
  ...Object.fromEntries(Object.values(BUTTONS)),
  ...Object.fromEntries(Object.keys(PLANES).map((name, number) => [number + 1, () => showLarge(name)])),
  arrowup: () => scrollSlices(1),
  arrowdown: () => scrollSlices(-1),
  w: nextWindow,
  o: () => element("outline").click(),
  z: () => element("zoom").click(),
  i: nextImage,
};

function onKey(event) {
  const key = (event.ctrlKey || event.metaKey ? "control+" : "") + event.key.toLowerCase();
  const isArrow = key.startsWith("arrow");
  const isTaken = event.target.matches(isArrow ? "input:not([type=checkbox]), select" : "[type=search], [type=number]");
  if (document.querySelector("dialog[open]") || isTaken || event.altKey || !Object.hasOwn(KEYS, key)) return;
  event.preventDefault();
  if (!isArrow) endStroke(); // or it would go on in another image or lesion
  if ((current || key === "s") && (!event.repeat || isArrow)) KEYS[key]();
}

function onFiles(id, action) {
  element(id).onclick = () => element(`${id}-input`).click();
  element(`${id}-input`).onchange = async ({ target }) => {
    if (target.files.length) await action([...target.files]);
    target.value = "";
  };
}

function listen() {
  for (const [id, [, action]] of Object.entries(BUTTONS)) {
    element(id).onclick = (event) => {
      const wouldDecideTwo = event.detail > 1 && ["accept", "undecide"].includes(id); // the second half of a double click
      if (!wouldDecideTwo) action();
    };
  }
  // A clicked button would keep the focus, and Space would press it again on the next lesion.
  document.onclick = (event) => {
    if (event.detail && document.activeElement.matches("button, [type=checkbox]")) document.activeElement.blur();
  };
  document.onkeydown = onKey;
  Object.keys(PLANES).forEach(listenToPlane);
  listenToPair();
  onFiles("load-mask", ([file]) => loadMask(file));
  onFiles("load", loadAndShow);
  element("range").onsubmit = (event) => {
    event.preventDefault();
    document.activeElement.blur();
    keepRange();
  };
  element("brush-size").oninput = ({ target }) => (element("brush-mm").textContent = `${target.value} mm`);
  element("largest-part").onclick = keepLargestPart;
  element("outline").onchange = element("zoom").onchange = draw;
  element("cancel").onclick = () => element("why").close();
  element("reader").onclick = askWho;
  for (const id of ["planes", "pair"]) new ResizeObserver(draw).observe(element(id));
  onstorage = () => {
    recall(); // another tab has decided something
    showProgress();
  };
  onbeforeunload = (event) => {
    if ((!canKeep && unsaved.size) || items.some((item) => item.edit)) event.preventDefault();
  };
}

async function loadAndShow(files) {
  const said = await loadFiles(files);
  showProgress();
  goTo(current);
  tell(said);
}

async function begin(name, files = []) {
  reader = name;
  element("reader").textContent = name;
  recall();
  const said = await loadFiles(files);
  fillList();
  listen();
  showProgress();
  element(items.length ? "item" : "nothing").hidden = false;
  goTo(items.find((item) => !item.standing.state) ?? items[0]);
  if (said) tell(said);
}

// Accepting, rejecting and taking back.

const USUAL_REASONS = {
  lesion: ["not on the lesion", "includes other tissue", "misses part of the lesion", "not a tumour", "artefact"],
  patient: ["wrong scan", "artefact", "poor image quality", "a lesion is not outlined"],
};
let lastStep = null; // how to take the last decision back, until the reader goes to another item

const mineOn = (subject) => latestOn(subject).find(isMine);

function decide(subject, said) {
  const onPatient = [...current.patient.rows, ...latestOn(current.patient)];
  const onOwn = subject === current ? [...current.rows, ...latestOn(current)] : current.patient.items.flatMap((item) => [...item.rows, ...latestOn(item)]);
  record(subject, said, [...onPatient, ...onOwn].some((own) => !isMine(own)));
}

// To the next undecided item. A reader who is checking another's decisions goes simply to the next.
function decideAndGoOn(subject, said) {
  const [item, wasOpen, place] = [current, !current.standing.state, items.indexOf(current)];
  const step = { item, subject, before: mineOn(subject), edit: item.edit, undo: item.undo };
  decide(subject, said);
  item.edit = item.undo = undefined;
  showProgress();
  const [earlier, later] = [items.slice(0, place), items.slice(place + 1)].map((part) => part.filter((own) => own.isListed));
  const isNext = wasOpen ? (own) => !own.standing.state : (own) => subject === item || own.patient !== item.patient;
  goTo([...later, ...(wasOpen ? earlier : [])].find(isNext) ?? item);
  lastStep = step;
  if (isContested(item.standing)) tell(`${patientName(item.patient)} · ${itemName(item)}: ${inFull(item)}`);
}

// A decision on a lesion of a patient who is left out would be hidden, and would take effect unseen later.
function mayDecide() {
  const { state, level, leader } = current.standing;
  const isMyRejection = Boolean(mineOn(current.patient));
  const isRows = level !== "own" && state === "reject" && leader.row;
  if (isMyRejection) tell("You rejected this patient. Take that back with Undecide first.");
  else if (isRows) tell(`Row ${leader.row} of review.csv rejects this ${level}.`);
  return !isMyRejection && !isRows;
}

// Nothing can be passed before it has been shown.
function accept() {
  if (!(current.links ? panes : view.images) || !mayDecide()) return;
  const said = current.links ? acceptLinks() : acceptOutline();
  if (said.refusal) tell(said.refusal);
  else decideAndGoOn(current, said);
}

function askWhy(what) {
  if (what === "lesion" && (current.links || !mayDecide())) return;
  const subject = what === "patient" ? current.patient : current;
  const earlier = mineOn(subject)?.reason ?? "";
  const confirm = (...reasons) => {
    element("why").close();
    decideAndGoOn(subject, { decision: "reject", reason: reasons.map(tidy).filter(Boolean).join(": ") });
  };
  const typed = () => (element("reason").value === earlier ? "" : element("reason").value);
  element("question").textContent = `Why reject ${what === "patient" ? `the whole of ${patientName(subject)}` : subject.lesion}?`;
  element("reason").value = earlier;
  element("reasons").replaceChildren(...USUAL_REASONS[what].map((reason) => button(reason, () => confirm(reason, typed()))));
  element("why").onsubmit = (event) => {
    event.preventDefault();
    confirm(element("reason").value);
  };
  element("why").showModal();
  element("reason").select();
}

// Straight after a decision, that one is undone, wherever the page went next. A correction comes back as an edit.
function undecide() {
  if (lastStep) {
    const { item, subject, before, edit, undo } = lastStep;
    const { decision = "", reason, voxels, links, outlines, outline } = before ?? {};
    current.entry.ariaCurrent = false;
    current = Object.assign(item, { edit, undo });
    decide(subject, { decision, reason, voxels, links, outlines, ...(before && { outline }) });
  } else {
    const subject = [current.patient, current].find(mineOn);
    if (!subject) return tell("You have decided nothing here. Only its reader, or a row in review.csv, can take a decision back.");
    const mine = ofItem(current).now.find(isMine);
    if (subject === current && mine?.decision === "replace") current.edit ??= current.links ? decidedLinks(mine) : mine.voxels.lengths;
    decide(subject, { decision: "" });
  }
  showProgress();
  goTo(current);
}

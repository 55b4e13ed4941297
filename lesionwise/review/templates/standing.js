// What a run will do with each item. The rules are those of standing.py.

const SAYS = { accept: "accepts it", reject: "rejects it", replace: "corrects it", undecided: "leaves it undecided" };
const mistakeIn = (decision) => (decision.row ? decision.mistake : Object.hasOwn(review.mistakes, decision.id) && review.mistakes[decision.id]);
const author = (decision) => (decision.row ? `Row ${decision.row} of review.csv` : isMine(decision) ? `${decision.reader} (you)` : decision.reader);

function settle(decisions, isCurrent = () => true, gist = (own) => [own.decision, own.voxels?.lengths]) {
  const sound = decisions.filter((own) => !mistakeIn(own));
  const now = sound.filter(isCurrent);
  const leader = now.find((own) => own.row) ?? now[0];
  const differing = now.filter((own) => !isSame(gist(own), gist(leader)));
  const isDisputed = differing.length > 0 && !leader.row;
  const mistaken = decisions.filter(mistakeIn);
  return {
    state: mistaken.length || leader?.decision === "undecided" ? "" : isDisputed ? "disputed" : (leader?.decision ?? ""),
    leader: isDisputed ? null : leader,
    now,
    overruled: leader?.row ? differing : [],
    outdated: sound.filter((own) => !isCurrent(own)),
    mistaken,
  };
}

// Whoever passes a lesion, and does not reject its patient, wants the patient kept.
function ofPatient(patient) {
  const standing = settle([...patient.rows.filter((row) => !row.visit), ...latestOn(patient)]);
  if (standing.state !== "reject") return standing;
  const onLesions = (latest.byPatient.get(patientKey(patient)) ?? []).filter((own) => own.lesion);
  const rejects = (own) => standing.now.some((other) => (own.row ? other.row : other.reader && isSameReader(own.reader, other.reader)));
  const keepers = [...onLesions, ...patient.items.flatMap((item) => item.rows)].filter(
    (own) => ["accept", "replace"].includes(own.decision) && !mistakeIn(own) && !rejects(own),
  );
  if (standing.leader.row) return { ...standing, keepers, overruled: keepers };
  return keepers.length ? { ...standing, keepers, state: "disputed", leader: null } : standing;
}

function ofItem(item) {
  if (!item.links) return settle([...item.rows, ...latestOn(item)], (own) => !own.outline || own.outline === item.outline);
  const outlines = new Set(outlinesOf(item.patient).map(String));
  const isCurrent = (own) => own.outlines.every((outline) => outlines.has(String(outline)));
  return settle(latestOn(item), isCurrent, (own) => plainLinks(own.links.filter((link) => !isFixed(item, link))));
}

// `level` says whose decision it is: the item's own, its visit's or its patient's.
function standing(item) {
  const visit = { ...settle(item.patient.rows.filter((row) => row.visit && row.visit === item.visit)), level: "visit" };
  const patient = { ...ofPatient(item.patient), level: "patient" };
  const own = { ...ofItem(item), level: "own", onPatient: patient.overruled };
  const leftOut = [patient, visit].find((whole) => ["reject", "disputed"].includes(whole.state));
  const isOpen = !item.links && !own.now.length && !own.mistaken.length;
  return leftOut ?? (isOpen && [visit, patient].find((whole) => whole.state) || own);
}

const isContested = ({ state, overruled, onPatient = [] }) => state === "disputed" || overruled.length + onPatient.length > 0;

function inBrief({ state, leader, level }) {
  const word = { accept: "accepted", reject: "rejected", replace: "corrected", disputed: "disputed" }[state];
  if (!word) return "";
  const text = [level === "own" ? word : `${level} ${word}`, leader?.reason].filter(Boolean).join(": ");
  return text[0].toUpperCase() + text.slice(1);
}

// Who says what, and what a run will do where they differ.
function inFull(item) {
  const { state, level, now, keepers = [], onPatient = [], overruled, outdated, mistaken } = standing(item);
  const says = (own) => (level === "own" ? SAYS[own.decision] : SAYS[own.decision].replace(/\bit\b/, `the ${level}`));
  const lines = now.map((own) => `${author(own)} ${says(own)}${own.reason ? `: ${own.reason}` : ""}.`);
  if (state === "disputed" && now.every((own) => own.decision === "replace")) lines.push("The corrections differ.");
  lines.push(...new Set(keepers.map((own) => `${author(own)} keeps a lesion of theirs.`)));
  if (overruled.length) lines.push("The row overrules readers, until it is cleared.");
  lines.push(...onPatient.map((own) => `${author(own)} rejects the patient, but a row of review.csv overrules that.`));
  if (state === "disputed" && item.links && level === "own") {
    lines.push("Until they agree, or the links table settles it, a run counts the lesions in dispute as not covered.");
  } else if (state === "disputed") {
    lines.push("Until they agree, or a row in review.csv settles it, a run leaves this patient out.");
  }
  lines.push(...outdated.map((own) => `${author(own)} decided before the outline changed, so that no longer counts.`));
  lines.push(...mistaken.map((own) => `${author(own)} would stop a run: ${mistakeIn(own)}.`));
  return lines.join(" ");
}

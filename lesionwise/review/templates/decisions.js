// Decisions about lesions and patients. The browser keeps them, by folder, and `asCsv` lays them over the file's rows.

const review = JSON.parse(document.getElementById("data").textContent);
const UNDECIDED = { decision: "", reason: "" };
const FORMULA = /^'*(\s*[=+\-@]|[\t\r])/;
const subjects = [...review.lesions, ...review.patients];
const storageKey = (subject) => `lesionwise ${location.pathname} ${subject.id}`;
const isSame = (first, second) => first.decision === second.decision && first.reason === second.reason;
let canKeep = true;

// A decision made here holds while the file says what it did then, or what was last saved from here.
// Anything else was written into the file since, and wins.
function recall() {
  try {
    for (const subject of subjects) {
      const kept = JSON.parse(localStorage.getItem(storageKey(subject)));
      subject.made = kept && isAhead(kept, subject.filed) ? kept : null;
      if (kept && !subject.made) localStorage.removeItem(storageKey(subject));
    }
  } catch {
    canKeep = false; // storage is switched off
  }
}

function isAhead(kept, filed) {
  if (kept.isSaved && isSame(kept, filed)) return false; // the file has caught up
  return kept.over.some((earlier) => isSame(earlier, filed));
}

function keep(subject) {
  try {
    localStorage.setItem(storageKey(subject), JSON.stringify(subject.made));
  } catch {
    canKeep = false; // or full
  }
}

function decisionOf(subject) {
  return subject.made ?? subject.filed;
}

function decide(subject, { decision, reason }) {
  subject.made = { decision, reason, isSaved: false, over: subject.made?.over ?? [subject.filed] };
  keep(subject);
}

// What a run will do with the lesion.
function standing(lesion) {
  const own = decisionOf(lesion);
  const whole = decisionOf(review.patients[lesion.patient]);
  const followsPatient = whole.decision === "reject" || (whole.decision && !own.decision);
  return followsPatient ? { ...whole, isPatients: true } : own;
}

function unsaved() {
  return subjects.filter((subject) => subject.made && !subject.made.isSaved);
}

function markSaved() {
  for (const subject of unsaved()) {
    const { decision, reason, over } = subject.made;
    subject.made = { decision, reason, isSaved: true, over: [...over, { decision, reason }] };
    keep(subject);
  }
}

function asCsv() {
  const rows = review.rows.map((row) => [...row]);
  const column = (title) => review.header.indexOf(title);
  for (const subject of subjects.filter((own) => own.made)) {
    const { decision, reason } = subject.made;
    if (subject.row === null && !decision) continue;
    const row = subject.row === null ? rows[rows.push([...subject.cells]) - 1] : rows[subject.row];
    for (const title of ["mask", "outline"]) row[column(title)] = subject.cells[column(title)];
    row[column("decision")] = decision;
    row[column("reason")] = FORMULA.test(reason) ? `'${reason}` : reason;
  }
  const quoted = (cell) => (/[",;\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  const text = [review.titles, ...rows].map((row) => `${row.map(quoted).join(",")}\r\n`).join("");
  return /[^\x00-\x7f]/.test(text) ? `\ufeff${text}` : text; // Excel needs the mark
}

// Readers' decisions. None is ever changed or deleted: a new one names the reader's earlier ones, which it replaces.
// The browser keeps each under a key of its own, so two tabs cannot write over each other.

const known = new Map(review.saved.map((own) => [own.id, own]));
const inFolder = new Set(known.keys());
const unsaved = new Set();
const baselines = new Map(review.baselines);
const FOLDER_KEY = `lesionwise ${review.folder} `;
let reader = "";
let canKeep = true;
let latest = { bySubject: new Map(), byPatient: new Map() };

const isSameReader = (first, second) => first.toLowerCase() === second.toLowerCase();
const isMine = (decision) => !decision.row && isSameReader(decision.reader, reader);
const patientKey = ({ cohort, patient_id }) => JSON.stringify([cohort, patient_id]);
const subjectKey = ({ cohort, patient_id, visit, lesion }) =>
  JSON.stringify([cohort, patient_id, visit || (lesion && baselines.get(cohort)), lesion]);
const latestOn = (subject) => latest.bySubject.get(subjectKey(subject)) ?? [];

function findLatest() {
  const all = [...known.values()];
  const replaced = new Set(all.flatMap((own) => own.replaces.map((id) => id + own.reader.toLowerCase())));
  const standing = all.filter((own) => own.decision && !replaced.has(own.id + own.reader.toLowerCase()));
  latest = { bySubject: grouped(standing, subjectKey), byPatient: grouped(standing, patientKey) };
}

// What this browser holds for this folder: each decision, whether it was saved, and at whose sitting.
function inBrowser() {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(FOLDER_KEY));
    return keys.map((key) => ({ key, ...JSON.parse(localStorage.getItem(key)) })).filter((kept) => kept.decision);
  } catch {
    canKeep = false; // storage is switched off
    return [];
  }
}

function recall() {
  for (const { key, decision, isSaved, sitter } of inBrowser()) {
    if (inFolder.has(decision.id)) localStorage.removeItem(key); // so that it goes if its file is taken away
    if (!isSameReader(sitter, reader)) continue;
    known.set(decision.id, decision);
    unsaved[isSaved || inFolder.has(decision.id) ? "delete" : "add"](decision.id);
  }
  findLatest();
}

function keep(decision, isSaved) {
  known.set(decision.id, decision);
  unsaved[isSaved ? "delete" : "add"](decision.id);
  try {
    const key = `${FOLDER_KEY}${decision.id} ${reader.toLowerCase()}`;
    localStorage.setItem(key, JSON.stringify({ decision, isSaved, sitter: reader }));
  } catch {
    canKeep = false; // or full
  }
}

function randomId() {
  return [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

// `said` has the decision, and any reason, voxels or links.
function record(subject, said, sawOthers) {
  recall();
  const { cohort, patient_id, visit, lesion, outline } = subject;
  const key = subjectKey(subject);
  const replaces = [...known.values()].filter((own) => own.patient_id === patient_id && isMine(own) && subjectKey(own) === key);
  const who = { id: randomId(), reader, time: new Date().toISOString(), saw_others: sawOthers };
  keep({ ...who, replaces: replaces.map((own) => own.id), cohort, patient_id, visit, lesion, outline, ...said }, false);
  findLatest();
}

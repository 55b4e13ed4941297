// What every script uses. Users' text reaches the page through `textContent` alone.

const review = JSON.parse(document.getElementById("data").textContent);
const element = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const button = (textContent, onclick) => make("button", { type: "button", textContent, onclick });
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const tidy = (text) => text.normalize().trim().replace(/\s+/g, " ");
const isSame = (first, second) => JSON.stringify(first) === JSON.stringify(second);
const millilitres = (ml) => `${ml >= 1 ? ml.toFixed(1) : Number(ml.toPrecision(2))} ml`;

// An item of the list is a lesion, or the links into one visit.
const items = review.patients.flatMap((patient) => {
  Object.assign(patient, { visit: "", lesion: "" });
  return patient.items.map((item) => Object.assign(item, { patient, cohort: patient.cohort, patient_id: patient.patient_id }));
});
const patientName = (patient) => (review.baselines.length > 1 ? `${patient.patient_id} (${patient.cohort})` : patient.patient_id);
const itemName = (item) => [item.visit, item.links ? "Links" : item.lesion].filter(Boolean).join(" · ");
let current = null; // the item on the screen

function tell(text) {
  element("message").textContent = text;
}

function inflate(bytes) {
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

function grouped(things, keyOf) {
  const groups = new Map();
  for (const thing of things) {
    const key = keyOf(thing);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(thing);
  }
  return groups;
}

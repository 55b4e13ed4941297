// The list of patients and their items, its search and filters, and the count of what is done.

const FILTERS = {
  all: () => true,
  undecided: (item) => !item.standing.state,
  doubted: (item) => item.doubts.length > 0,
  disputed: (item) => isContested(item.standing),
};
let lastSaved = "";

function fillList() {
  for (const patient of review.patients) {
    patient.entry = make("section");
    patient.entry.append(make("h3", { textContent: patientName(patient) }));
    for (const item of patient.items) {
      item.entry = make("button", { onclick: () => goTo(item) });
      item.entry.append(make("span", { textContent: itemName(item) }), make("small"));
      patient.entry.append(item.entry);
    }
    element("list").append(patient.entry);
  }
  for (const [id, lines] of [["not-shown", review.notShown], ["stops", review.stops]]) {
    element(id).hidden = !lines.length;
    element(id).append(...lines.map((textContent) => make("p", { textContent })));
  }
  element("not-shown").firstElementChild.textContent = `${review.notShown.length} cannot be shown`;
  element("search").oninput = element("filter").onchange = (event) => {
    if (event.target.id === "filter") event.target.blur();
    showProgress();
    if (current && !current.isListed) goTo(items.find((item) => item.isListed));
  };
  element("search").onkeydown = (event) => {
    if (["Enter", "Escape"].includes(event.key)) event.target.blur();
  };
}

function setIfChanged(target, name, value) {
  if (target[name] !== value) target[name] = value;
}

function showProgress() {
  const [search, isWanted] = [tidy(element("search").value).toLowerCase(), FILTERS[element("filter").value]];
  for (const item of items) {
    item.standing = standing(item);
    item.isListed = patientName(item.patient).toLowerCase().includes(search) && isWanted(item);
    const about = item.doubts.length ? `In doubt: ${item.doubts[0].fact}` : item.links ? counted(item.links.length, "link") : millilitres(item.ml);
    setIfChanged(item.entry.lastChild, "textContent", item.edit ? "Edited, and not accepted yet" : inBrief(item.standing) || about);
    setIfChanged(item.entry, "className", item.edit ? "disputed" : item.standing.state);
    setIfChanged(item.entry, "hidden", !item.isListed);
  }
  for (const patient of review.patients) setIfChanged(patient.entry, "hidden", !patient.items.some((item) => item.isListed));
  element("no-match").hidden = !items.length || items.some((item) => item.isListed);
  showCounts();
  if (current) showDecision();
}

function showCounts() {
  const count = (...states) => items.filter((item) => states.includes(item.standing.state)).length;
  const [decided, disputed] = [count("accept", "reject", "replace"), count("disputed")];
  Object.assign(element("progress"), { max: items.length || 1, value: decided });
  element("counts").textContent = `${decided} of ${items.length} decided${disputed ? `, ${disputed} disputed` : ""}`;
  const listed = new Set([...items, ...review.patients].map(subjectKey));
  const elsewhere = [...latest.bySubject].filter(([key, decisions]) => !listed.has(key) && decisions.some(isMine)).length;
  const absent = review.lesionsInStudy - items.filter((item) => !item.links).length;
  element("absent").textContent = [
    absent > 0 && `This page leaves out ${absent} of the study's ${review.lesionsInStudy} lesions.`,
    elsewhere && `You have ${counted(elsewhere, "decision")} on what it leaves out. Save includes them.`,
  ].filter(Boolean).join(" ");
  element("next-step").textContent = nextStep();
}

function nextStep() {
  const edits = items.filter((item) => item.edit).length;
  const steps = [
    edits && `${counted(edits, "edit")} not accepted yet.`,
    unsaved.size && `${counted(new Set([...unsaved].map((id) => subjectKey(known.get(id)))).size, "decision")} not saved yet.`,
    unsaved.size && !canKeep && "This browser cannot keep them, so save before you close it.",
  ].filter(Boolean);
  if (steps.length) return steps.join(" ");
  const isAwaited = [...known.values()].some((own) => isMine(own) && !inFolder.has(own.id));
  return isAwaited ? `Move ${lastSaved || "the file that you saved"} from Downloads into this page's folder, or send it to whoever runs the study.` : "";
}

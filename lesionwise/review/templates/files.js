// Saving a reader's file, and loading those that were saved since this page was written.

// Every save is a new file, with all the reader's decisions. Returns its name.
function saveFile() {
  recall();
  const decisions = [...known.values()].filter(isMine);
  const content = JSON.stringify({ lesionwise_decisions: 1, decisions });
  const who = reader.replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 40);
  const when = new Date().toISOString().slice(0, 16).replace(/[T:]/g, "-");
  const download = `lesionwise-decisions-${who}-${when}-${randomId().slice(0, 4)}.json`;
  make("a", { href: URL.createObjectURL(new Blob([content], { type: "application/json" })), download }).click();
  for (const id of [...unsaved]) keep(known.get(id), true);
  return download;
}

// Returns a sentence on each file.
async function loadFiles(files) {
  const said = [];
  for (const file of files) {
    try {
      const news = (await decisionsIn(file)).filter((own) => !known.has(own.id));
      for (const decision of news) keep(decision, true);
      said.push(`${file.name}: ${counted(news.length, "new decision")}.`);
    } catch (error) {
      said.push(`${file.name} was not loaded: ${error.message}.`);
    }
  }
  findLatest();
  return said.join(" ");
}

async function decisionsIn(file) {
  if (file.size > review.mostFileBytes) throw new Error(`it is larger than ${review.mostFileBytes / 2 ** 20} MiB`);
  const content = await new Response(file).json().catch(() => null);
  const decisions = content?.lesionwise_decisions === 1 ? content.decisions : null;
  if (!Array.isArray(decisions) || !decisions.every(isDecision)) throw new Error("it is damaged, or this page did not save it");
  if (decisions.length && !decisions.some((own) => baselines.has(own.cohort))) throw new Error("it is from another study");
  return decisions;
}

function isDecision(own) {
  const areTexts = (object, ...names) => names.every((name) => typeof object?.[name] === "string");
  const isList = (list, isItem) => Array.isArray(list) && list.every(isItem);
  if (!areTexts(own, "id", "reader", "cohort", "patient_id", "visit", "lesion") || own.row) return false;
  if (!isList(own.replaces, (id) => typeof id === "string") || !["", "accept", "reject", "replace"].includes(own.decision)) return false;
  if (own.lesion && own.decision === "replace") return isList(own.voxels?.lengths, (run) => Number.isInteger(run) && run >= 0);
  if (own.lesion || !own.visit || !own.decision) return true;
  return isList(own.outlines, Array.isArray) && isList(own.links, (link) => areTexts(link, "lesion", "earlier_lesion", "earlier_visit", "status"));
}

// Asking who is reading. The tab remembers the answer over a reload, and the next to open the page is asked again.

function rememberedReader(name) {
  try {
    if (name) sessionStorage.setItem(FOLDER_KEY, name);
    return sessionStorage.getItem(FOLDER_KEY);
  } catch {
    return null; // storage is switched off
  }
}

function askWho() {
  const kept = inBrowser();
  const names = grouped([...review.saved.map((own) => own.reader), ...kept.map((own) => own.sitter)], (name) => name.toLowerCase());
  const choices = [...names.values()].map(([name]) => {
    const isUnsaved = kept.some((own) => !own.isSaved && isSameReader(own.sitter, name));
    return button(isUnsaved ? `${name} (has unsaved decisions here)` : name, () => answer(name));
  });
  element("readers").replaceChildren(...choices);
  element("earlier-files").parentElement.hidden = Boolean(reader);
  element("welcome").onsubmit = (event) => {
    event.preventDefault();
    answer(tidy(element("name").value));
  };
  element("welcome").onclose = () => reader || element("welcome").showModal(); // Escape gives no name
  element("name").value = reader;
  element("welcome").showModal();
}

function answer(name) {
  rememberedReader(name);
  if (!reader) begin(name, [...element("earlier-files").files]);
  else if (!isSameReader(name, reader)) location.reload(); // so that nothing of the last reader's stays on the page
  element("welcome").close();
}

// Before its first frame, Chromium now and then gives a page on disk an empty storage, which it later throws away.
requestAnimationFrame(() => {
  if (rememberedReader()) begin(rememberedReader());
  else askWho();
});

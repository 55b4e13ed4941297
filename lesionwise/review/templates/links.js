// The links into one visit: confirming, breaking and making them. An item's `edit` is the whole list as it now is.

const linking = { links: [], selected: 0 };
const isPair = (link) => Boolean(link.lesion && link.earlier_lesion);
const outlinesOf = (patient) => patient.overviews.flatMap(({ visit, outlines }) => outlines.map((own) => [visit, ...own]));
const endsOf = (item, link) => [[link.earlier_visit, link.earlier_lesion], [item.visit, link.lesion]].filter(([, name]) => name);
const shareAnEnd = (item, link, ends) => endsOf(item, link).some((end) => ends.some((other) => isSame(end, other)));
const isFixed = (item, link) => shareAnEnd(item, link, item.fixed);

// With no more than a reader says of them, in one order.
function plainLinks(links) {
  const plain = (link) => [link.lesion, link.earlier_lesion && link.earlier_visit, link.earlier_lesion, isPair(link) ? "" : link.status];
  return links.map((link) => JSON.stringify(plain(link))).sort();
}

function startLinking() {
  const { now, leader } = ofItem(current);
  const links = current.edit ?? decidedLinks(now.find(isMine) ?? leader);
  return showLinks(links, Math.max(0, links.findIndex((link) => link.doubt)));
}

// As a run has them: the links table overrides a reader, who overrides the matcher.
function decidedLinks(decision) {
  const theirs = (decision?.links ?? []).filter((link) => !isFixed(current, link));
  const named = theirs.flatMap((link) => endsOf(current, link));
  const withDetails = (link) => current.links.find((own) => isSame(plainLinks([own]), plainLinks([link]))) ?? link;
  return [...theirs.map(withDetails), ...current.links.filter((link) => !shareAnEnd(current, link, named))];
}

function showLinks(links, selected) {
  Object.assign(linking, { links, selected: Math.min(selected, links.length - 1) });
  const all = [
    { name: "As matched", links: current.links },
    ...ofItem(current).now.filter((own) => own.decision === "replace").map((own) => ({ name: `By ${own.reader}`, links: decidedLinks(own) })),
    ...(current.edit ? [{ name: "Your edit", links: current.edit }] : []),
  ];
  const isShown = (own) => isSame(plainLinks(own.links), plainLinks(links));
  const choices = all.map((own) => Object.assign(button(own.name, () => showLinks(own.links, 0)), { ariaPressed: isShown(own) }));
  element("versions").replaceChildren(...(all.length > 1 ? choices : []));
  element("accept-label").textContent = isShown(all[0]) ? "Confirm links" : "Confirm changed links";
  element("links").replaceChildren(...links.map(linkRow));
  element("links").children[linking.selected].scrollIntoView({ block: "nearest" });
  return showPair(links[linking.selected]);
}

function linkRow(link, number) {
  const row = make("tr", { ariaCurrent: number === linking.selected });
  const named = (visit, name) => {
    const item = current.patient.items.find((own) => own.visit === visit && own.lesion === name);
    return name && `${visit} · ${name}${item && ofItem(item).state === "reject" ? " (rejected)" : ""}`;
  };
  const cells = [named(link.earlier_visit, link.earlier_lesion), "", named(current.visit, link.lesion), link.doubt ?? ""];
  row.append(...cells.map((textContent) => make("td", { textContent, onclick: () => showLinks(linking.links, number) })));
  row.cells[1].onclick = null;
  if (isFixed(current, link)) row.cells[1].append(`${isPair(link) ? "one tumour" : link.status.replace("_", " ")}, by the links table`);
  else if (isPair(link)) row.cells[1].append("one tumour ", button("Break", () => breakLink(link)));
  else row.cells[1].append(choiceFor(link));
  return row;
}

// For a lesion with no partner. To join it to one that has a partner makes a merge or a split.
function choiceFor(link) {
  const others = linking.links.filter((own) => !isFixed(current, own) && (link.lesion ? own.earlier_lesion : own.lesion));
  const pairs = others.map((own) => {
    const [earlier, later] = link.lesion ? [own, link] : [link, own];
    return { lesion: later.lesion, earlier_visit: earlier.earlier_visit, earlier_lesion: earlier.earlier_lesion, status: "matched" };
  });
  const choices = new Map([
    ...(link.status ? [] : [["choose…", link]]),
    link.lesion ? ["is new", { ...link, status: "new" }] : ["is gone", { ...link, status: "gone" }],
    ["cannot be judged on the other scan", { ...link, status: "not_covered" }],
    ...pairs.map((pair) => [`is the same as ${link.lesion ? `${pair.earlier_visit} · ${pair.earlier_lesion}` : pair.lesion}`, pair]),
  ]);
  const select = make("select", { ariaLabel: `What became of ${link.lesion || link.earlier_lesion}` });
  select.append(...[...choices].map(([text, own]) => new Option(text, text, false, !isPair(own) && own.status === link.status)));
  select.onchange = () => {
    const chosen = choices.get(select.value);
    const isTaken = (own) => !isPair(own) && shareAnEnd(current, own, endsOf(current, chosen));
    const links = linking.links.flatMap((own) => (own === link ? [chosen] : isTaken(own) ? [] : [own]));
    editLinks(links, links.indexOf(chosen));
  };
  return select;
}

// An end that is left with no partner needs an answer, since to guess "gone" or "new" would change the response.
function breakLink(link) {
  const others = linking.links.filter((own) => own !== link);
  const halves = [{ lesion: "" }, { earlier_lesion: "" }].map((half) => ({ ...link, ...half, status: "", doubt: "" }));
  const loose = halves.filter((half) => !others.some((own) => shareAnEnd(current, own, endsOf(current, half))));
  editLinks(linking.links.flatMap((own) => (own === link ? loose : [own])), linking.links.indexOf(link));
}

function editLinks(links, selected) {
  current.edit = isSame(plainLinks(links), plainLinks(current.links)) ? undefined : links;
  showLinks(links, selected);
  showProgress();
}

// What Accept says of the links on the screen, or why it cannot.
function acceptLinks() {
  const open = linking.links.find((link) => !link.status);
  if (open) return { refusal: `Choose what became of ${endsOf(current, open)[0].join(" · ")}.` };
  const ends = linking.links.flatMap((link) => endsOf(current, link));
  return {
    decision: isSame(plainLinks(linking.links), plainLinks(current.links)) ? "accept" : "replace",
    links: linking.links.map((link) => {
      const { lesion, earlier_visit, earlier_lesion } = link;
      return { lesion, earlier_visit, earlier_lesion, status: isPair(link) ? "matched" : link.status };
    }),
    outlines: outlinesOf(current.patient).filter((own) => ends.some((end) => isSame(end, own.slice(0, 2)))),
  };
}

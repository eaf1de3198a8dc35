"use strict";
// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const FACETS = ["dataset", "world", "kind"];
const form = document.querySelector("form");
const panels = [...document.querySelectorAll("article")];
const curves = new Map(); // from a row to its path

// A number, or else text. A dash is null.
function sortKey(cell) {
  const text = cell.dataset.value ?? cell.textContent.trim();
  if (text === "–") return null;
  const number = Number(text.replaceAll(",", ""));
  return Number.isNaN(number) ? text : number;
}

function sortBy(heading) {
  const table = heading.closest("table");
  const all = [...table.tBodies[0].rows].map((row) => [sortKey(row.cells[heading.cellIndex]), row]);
  const keyed = all.filter(([key]) => key !== null);
  const numeric = keyed.every(([key]) => typeof key === "number");
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : numeric;
  const compare = (a, b) => (numeric ? a - b : String(a).localeCompare(b));
  keyed.sort(([a], [b]) => (descending ? -1 : 1) * compare(a, b));
  keyed.push(...all.filter(([key]) => key === null));
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  for (const [, row] of keyed) table.tBodies[0].append(row);
}

// A panel that states no world holds both.
function isWanted(element, facet) {
  const chosen = form.elements[facet].value;
  return !chosen || !element.dataset[facet] || element.dataset[facet] === chosen;
}

function filter() {
  const words = form.elements.search.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
  for (const row of document.querySelectorAll("[data-name]")) {
    const name = row.dataset.name.toLowerCase();
    row.hidden = words.length > 0 && !words.some((word) => name.includes(word));
    curves.get(row)?.classList.toggle("filtered", row.hidden);
  }
  for (const plot of document.querySelectorAll(".bars")) plot.hidden = !isWanted(plot, "world");
  for (const panel of panels) {
    const wanted = FACETS.every((facet) => isWanted(panel, facet));
    panel.hidden = !wanted || !panel.querySelector("tbody tr:not([hidden])");
  }
  for (const section of document.querySelectorAll("section")) {
    section.hidden = !section.querySelector("article:not([hidden])");
  }
  document.getElementById("nothing").hidden = panels.some((panel) => !panel.hidden);
}

function paint(row) {
  const ticked = [...row.parentNode.querySelectorAll("tr[data-colour]")];
  const uses = COLOURS.map((c) => ticked.filter((other) => other.dataset.colour === c).length);
  const colour = row.querySelector("input").checked ? COLOURS[uses.indexOf(Math.min(...uses))] : "";
  if (colour) row.dataset.colour = colour;
  else delete row.dataset.colour;
  const curve = curves.get(row);
  for (const element of [row, curve]) element.style.setProperty("--colour", colour);
  curve.style.setProperty("--width", colour && "2");
  if (colour) curve.parentNode.append(curve); // above the grey ones
}

for (const panel of panels) {
  for (const heading of panel.querySelectorAll("thead th")) heading.onclick = () => sortBy(heading);
  const rows = [...panel.querySelector("tbody").rows];
  panel.querySelectorAll(".curve").forEach((curve, i) => {
    const row = rows[i];
    const box = row.querySelector("input");
    curves.set(row, curve);
    row.onmouseenter = () => curve.classList.add("pointed");
    row.onmouseleave = () => curve.classList.remove("pointed");
    box.onchange = () => paint(row);
    box.checked = i < 3;
    if (box.checked) paint(row);
  });
}
for (const facet of FACETS) {
  for (const value of new Set(panels.map((panel) => panel.dataset[facet]).filter(Boolean))) {
    form.elements[facet].add(new Option(value, value));
  }
}
form.oninput = filter;
form.onsubmit = (event) => event.preventDefault();
filter();

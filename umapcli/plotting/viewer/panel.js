// What the side panel and the tooltip show. Users' text only ever becomes a text node.

import { downloadCsv } from "./csv.js";
import { neighboursOf, valueAt } from "./data.js";
import { inTheme } from "./paint.js";

const MAX_SHARES_SHOWN = 8;
const MAX_DIGITS = 15;
const MAX_EXAMPLES = 20;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function termsOf(pairs) {
  return pairs.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
}

export function factsOf(data, row) {
  const pairs = data.columns.map((column) => [column.name, valueAt(column, row)]);
  return element("dl", {}, ...termsOf(pairs.filter(([, value]) => value)));
}

// `toggle` is called with the code of a class.
export function legendOf(data, { column, theme }, toggle) {
  if (!column) return [];
  if (column.kind === "numbers") {
    const ramp = element("div", { className: "ramp" });
    ramp.style.background = `linear-gradient(to right, ${data.ramp})`;
    const [low, high] = column.range.map((value) => rounded(value, column));
    return [element("h2", {}, column.name), ramp, entry("div", null, low, high)];
  }
  const entries = column.names.map((name, code) => {
    const button = entry(
      "button",
      inTheme(column.colours[code], theme),
      name,
      column.counts[code].toLocaleString("en"),
    );
    button.ariaPressed = false;
    button.onclick = () => {
      button.ariaPressed = toggle(code);
    };
    return button;
  });
  return [element("p", { className: "muted" }, "Click classes to show only those."), ...entries];
}

// `choose` is called with a row.
export function detailsOfRow(data, row, choose) {
  const neighbours = neighboursOf(data, row);
  const heading = element("h2", {}, `Its ${counted(neighbours.length, "true neighbour")}`);
  return [factsOf(data, row), ...(neighbours.length ? [heading, ...examplesOf(data, neighbours, choose)] : [])];
}

export function detailsOfRows(data, rows, choose) {
  const download = element("button", { id: "download", onclick: () => downloadCsv(data, rows) }, "Download CSV");
  return [
    element("h2", {}, counted(rows.length, "row")),
    download,
    ...data.columns.flatMap((column) => makeUpOf(column, rows)),
    element("p", { className: "muted" }, "The first of them"),
    ...examplesOf(data, rows.slice(0, MAX_EXAMPLES), choose),
  ];
}

// With the digits that tell the ends of the column's scale apart, and two more.
function rounded(value, { range: [low, high] }) {
  const digits = 3 + Math.ceil(Math.log10(Math.max(Math.abs(low), Math.abs(high)) / (high - low)));
  return String(Number(value.toPrecision(Math.min(Math.max(digits, 3), MAX_DIGITS) || 3)));
}

function makeUpOf(column, rows) {
  if (column.kind === "numbers" && !column.isId) {
    const known = rows.map((row) => column.values[row]).filter((value) => !Number.isNaN(value));
    const mean = known.reduce((sum, value) => sum + value, 0) / known.length;
    return known.length ? [entry("div", null, `mean ${column.name}`, rounded(mean, column))] : [];
  }
  if (column.kind !== "classes") return [];
  const counts = column.names.map((name) => ({ name, count: 0 }));
  for (const row of rows) counts[column.values[row]].count++;
  const commonest = counts.filter(({ count }) => count).sort((one, other) => other.count - one.count);
  const share = (count) => `${count.toLocaleString("en")} (${Math.round((100 * count) / rows.length)}%)`;
  const entries = commonest.slice(0, MAX_SHARES_SHOWN).map(({ name, count }) => entry("div", null, name, share(count)));
  return [element("p", { className: "muted" }, column.name), ...entries];
}

// Each by its text, or else by its id.
function examplesOf(data, rows, choose) {
  const column = data.columns.find(({ kind, isId }) => kind === "text" && !isId) ?? data.columns[0];
  return rows.map((row) => element("button", { className: "entry", onclick: () => choose(row) }, valueAt(column, row)));
}

function entry(tag, colour, name, figure) {
  const made = element(
    tag,
    { className: "entry" },
    element("span", {}, name),
    element("span", { className: "count" }, figure),
  );
  if (colour) {
    made.prepend(element("span", { className: "swatch" }));
    made.firstChild.style.background = colour;
  }
  return made;
}

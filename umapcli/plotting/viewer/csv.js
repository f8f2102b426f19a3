// Saving some rows. Text that a spreadsheet would run as a formula gets a leading ', as in our own CSV files.

import { valueAt } from "./data.js";

const FORMULA = /^[=+\-@\t\r]/;
const PLAIN_NUMBER = /^[+-]([0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?)?$/;
// Tells Excel that the file is UTF-8.
const BYTE_ORDER_MARK = "\ufeff";

export function downloadCsv(data, rows) {
  const lineOf = (textOf) => `${data.columns.map((column) => cellOf(textOf(column))).join(",")}\r\n`;
  const lines = rows.map((row) => lineOf((column) => valueAt(column, row)));
  const file = new Blob([BYTE_ORDER_MARK, lineOf((column) => column.name), lines.join("")], { type: "text/csv" });
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "rows.csv" });
  link.click();
  URL.revokeObjectURL(link.href);
}

function cellOf(text) {
  const safe = FORMULA.test(text) && !PLAIN_NUMBER.test(text) ? `'${text}` : text;
  return `"${safe.replaceAll('"', '""')}"`;
}

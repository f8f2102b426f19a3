// The rows, as page.py has packed them into the document.

const ARRAYS = {
  uint8: Uint8Array,
  uint16: Uint16Array,
  int32: Int32Array,
  float32: Float32Array,
  float64: Float64Array,
};
const GRID_STEPS = 65535;
const SIGNIFICANT_DIGITS = 7;

export async function loadData() {
  const data = JSON.parse(document.getElementById("description").textContent);
  const [grid, neighbours, ...values] = await Promise.all(
    [data.positions, data.neighbours, ...data.columns.map((column) => column.values)].map(unpack),
  );
  return {
    ...data,
    axes: axesOf(grid, data.count, data.extents),
    neighbours,
    columns: data.columns.map((column, place) => ({ ...column, values: values[place] })),
  };
}

async function unpack(block) {
  if (!block) return null;
  const letters = atob(document.getElementById(block.id).textContent);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new ARRAYS[block.type](await new Response(stream).arrayBuffer());
}

// Always three, centred. The longest runs from -0.5 to 0.5.
function axesOf(grid, count, extents) {
  return [0, 1, 2].map((axis) => {
    const values = new Float32Array(count);
    if (axis < extents.length) {
      for (let row = 0; row < count; row++) values[row] = grid[axis * count + row] / GRID_STEPS - extents[axis] / 2;
    }
    return values;
  });
}

export function textsOf(column) {
  column.texts ??= new TextDecoder("utf-8", { ignoreBOM: true }).decode(column.values).split("\0");
  return column.texts;
}

// As text, which is empty if the value is missing.
export function valueAt(column, row) {
  if (column.kind === "text") return textsOf(column)[row];
  if (column.kind === "rows") return String(row);
  const value = column.values[row];
  if (column.kind === "classes") return value < column.nameCount ? column.names[value] : "";
  if (Number.isNaN(value)) return "";
  const isExact = Number.isInteger(value) || column.values instanceof Float64Array;
  return String(isExact ? value : Number(value.toPrecision(SIGNIFICANT_DIGITS)));
}

export function neighboursOf(data, row) {
  if (!data.neighbours) return [];
  const width = data.neighbours.length / data.count;
  return [...data.neighbours.subarray(row * width, (row + 1) * width)].filter((other) => other >= 0);
}

// The rows whose id is the query, or whose text or class holds it, in any case of its letters.
export function search(data, query) {
  const needle = query.toLowerCase();
  const found = new Uint8Array(data.count);
  for (const column of data.columns) {
    const isMatch = matcherFor(column, needle);
    for (let row = 0; isMatch && row < data.count; row++) found[row] |= isMatch(row);
  }
  return found;
}

function matcherFor(column, needle) {
  if (column.kind === "text") {
    column.lowerCase ??= textsOf(column).map((text) => text.toLowerCase());
    return (row) => column.lowerCase[row].includes(needle);
  }
  if (column.kind === "classes") {
    const matches = column.names.map((name, code) => code < column.nameCount && name.toLowerCase().includes(needle));
    return (row) => matches[column.values[row]];
  }
  const number = Number(needle);
  if (column.kind === "rows") return (row) => row === number;
  return column.isId ? (row) => column.values[row] === number : null;
}

export function rowsOf(mask) {
  const rows = [];
  for (let row = 0; row < mask.length; row++) if (mask[row]) rows.push(row);
  return rows;
}

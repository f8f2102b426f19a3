// Each row's look, in 32 bits: red, green, blue, and a level. Rows of a higher level are drawn on top.

export const FADED_LEVEL = 1;
export const MARKED_LEVEL = 255;
const GREY_LEVEL = 2;
const LOWEST_LEVEL = 3;
const LEVEL_COUNT = 250;
// Colours are lightened to at least this brightness on a dark ground.
const MIN_BRIGHTNESS = 110;
const FADED = { light: "#e6e8eb", dark: "#272c33" };
const GREY = { light: "#bbbbbb", dark: "#4d545d" };

function channelsOf(colour) {
  return [1, 3, 5].map((at) => Number.parseInt(colour.slice(at, at + 2), 16));
}

function packed(colour) {
  const [red, green, blue] = channelsOf(colour);
  return red | (green << 8) | (blue << 16);
}

// No colour stands for grey.
export function inTheme(colour, theme) {
  if (!colour) return GREY[theme];
  const channels = channelsOf(colour);
  const brightness = 0.3 * channels[0] + 0.59 * channels[1] + 0.11 * channels[2];
  if (theme === "light" || brightness >= MIN_BRIGHTNESS) return colour;
  const share = (MIN_BRIGHTNESS - brightness) / (255 - brightness);
  const digits = channels.map((value) =>
    Math.round(value + share * (255 - value))
      .toString(16)
      .padStart(2, "0"),
  );
  return `#${digits.join("")}`;
}

export function paint(data, { column, theme, isShown, marked }) {
  const lookOf = lookFor(data, column, theme);
  const faded = packed(FADED[theme]) | (FADED_LEVEL << 24);
  const looks = new Uint32Array(data.count);
  for (let row = 0; row < data.count; row++) {
    if (!isShown(row) || (marked && !marked[row])) looks[row] = faded;
    else looks[row] = marked ? lookOf(row) | (MARKED_LEVEL << 24) : lookOf(row);
  }
  return looks;
}

function lookFor(data, column, theme) {
  const grey = packed(GREY[theme]) | (GREY_LEVEL << 24);
  const atHeight = (colour, height) => colour | ((LOWEST_LEVEL + height * LEVEL_COUNT) << 24);
  if (!column) {
    const plain = atHeight(packed(inTheme(data.plain, theme)), 0);
    return () => plain;
  }
  const { values } = column;
  if (column.kind === "classes") {
    const colours = column.colours.map((colour) => colour && packed(inTheme(colour, theme)));
    const largest = Math.max(...column.counts);
    const depths = column.counts.map((count) => Math.sqrt(count / largest));
    // Shuffled, but the rarer a class the nearer the top its rows tend to be.
    return (row) =>
      colours[values[row]] === null ? grey : atHeight(colours[values[row]], 1 - shuffled(row) * depths[values[row]]);
  }
  const ramp = data.ramp.map(packed);
  const [low, high] = column.range;
  return (row) => {
    if (Number.isNaN(values[row])) return grey;
    const share = Math.min(Math.max((values[row] - low) / (high - low), 0), 1);
    return atHeight(ramp[Math.round(share * (ramp.length - 1))], column.hasHighOnTop ? share : shuffled(row));
  };
}

// Between 0 and 1.
function shuffled(row) {
  return (Math.imul(row, 0x9e3779b1) >>> 0) / 2 ** 32;
}

// What lies over the points: the classes' names, a row's true neighbours, and the lasso.

import { neighboursOf } from "./data.js";
import { BUTTONS_HEIGHT } from "./view.js";

const MAX_NAME_LENGTH = 32;
const FONT_PIXELS = 12;
// Names keep so many pixels apart, and clear of the buttons.
const NAME_GAP = [8, 5];
const BUTTONS = { left: 0, top: 0, right: 290, bottom: BUTTONS_HEIGHT };
const RING_PIXELS = 7;

// Returns the names that were drawn, each with its box.
export function drawOverlay(canvas, data, view, state) {
  const context = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const colours = Object.fromEntries(
    ["paper", "ink", "accent"].map((name) => [name, style.getPropertyValue(`--${name}`)]),
  );
  const ratio = canvas.width / view.width;
  context.setTransform(ratio, 0, 0, ratio, 0, 0);
  context.clearRect(0, 0, view.width, view.height);
  const names = state.column?.kind === "classes" ? drawNames(context, view, state, colours) : [];
  if (state.chosenRow >= 0)
    drawNeighbours(context, view, state.chosenRow, neighboursOf(data, state.chosenRow), colours);
  if (state.corners.length) drawLasso(context, state.corners, colours);
  return names;
}

// The largest classes choose first, and a name that would touch another waits for a closer zoom.
function drawNames(context, view, { column, isShown }, colours) {
  Object.assign(context, {
    font: `600 ${FONT_PIXELS}px system-ui, sans-serif`,
    textAlign: "center",
    textBaseline: "middle",
  });
  Object.assign(context, { lineWidth: 3.5, lineJoin: "round", strokeStyle: colours.paper, fillStyle: colours.ink });
  const boxes = [BUTTONS];
  for (const row of column.cores.filter(isShown)) {
    const text = shortened(column.names[column.values[row]]);
    const [coreX, coreY] = view.placeOf(row);
    const isSmall = column.coreRadii[column.values[row]] * view.scale < FONT_PIXELS / 2;
    const y = isSmall ? coreY - FONT_PIXELS : coreY; // or the name would hide it
    const across = (context.measureText(text).width + NAME_GAP[0]) / 2;
    const down = (FONT_PIXELS + NAME_GAP[1]) / 2;
    const x = Math.max(Math.min(coreX, view.width - across), across);
    const box = { text, left: x - across, right: x + across, top: y - down, bottom: y + down };
    const isInView = coreX >= 0 && coreX <= view.width && box.top >= 0 && box.bottom <= view.height;
    if (isInView && !boxes.some((other) => overlap(box, other))) {
      boxes.push(box);
      context.strokeText(text, x, y);
      context.fillText(text, x, y);
    }
  }
  return boxes.slice(1);
}

function overlap(one, other) {
  return one.left < other.right && other.left < one.right && one.top < other.bottom && other.top < one.bottom;
}

function shortened(name) {
  const letters = [...name.replace(/\s+/g, " ")];
  return letters.length > MAX_NAME_LENGTH ? `${letters.slice(0, MAX_NAME_LENGTH - 1).join("")}…` : letters.join("");
}

function drawNeighbours(context, view, row, neighbours, colours) {
  const ring = ([x, y], radius) => {
    context.moveTo(x + radius, y);
    context.arc(x, y, radius, 0, 2 * Math.PI);
  };
  const centre = view.placeOf(row);
  context.beginPath();
  ring(centre, RING_PIXELS);
  for (const neighbour of neighbours) {
    context.moveTo(...centre);
    context.lineTo(...view.placeOf(neighbour));
    ring(view.placeOf(neighbour), RING_PIXELS / 2);
  }
  Object.assign(context, { lineWidth: 1.2, strokeStyle: colours.ink });
  context.stroke();
}

function drawLasso(context, corners, colours) {
  context.beginPath();
  for (const corner of corners) context.lineTo(...corner);
  context.closePath();
  Object.assign(context, { lineWidth: 2, strokeStyle: colours.accent });
  context.stroke();
}

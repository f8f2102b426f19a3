// The viewer: its state, and the controls that change it.

import { canvasRenderer } from "./canvas.js";
import { loadData, rowsOf, search } from "./data.js";
import { listen } from "./gestures.js";
import { drawOverlay } from "./overlay.js";
import { paint } from "./paint.js";
import { counted, detailsOfRow, detailsOfRows, element, factsOf, legendOf, termsOf } from "./panel.js";
import { View } from "./view.js";
import { webglRenderer } from "./webgl.js";

const TOOLTIP_GAP = 14;
const SEARCH_DELAY_MS = 150;
const byId = (id) => document.getElementById(id);

class Viewer {
  constructor(data) {
    this.data = data;
    this.view = new View(data);
    this.renderer = webglRenderer(byId("points"), data) ?? canvasRenderer(byId("points"), data);
    this.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    this.column = data.columns[data.firstColour] ?? null;
    this.shownClasses = new Set(); // all, while it is empty
    this.marked = null; // a mask of the rows that a search or the lasso has found
    this.chosenRow = -1;
    this.corners = []; // of the lasso that is being drawn
    this.looks = null;
    this.names = [];
    this.isWaiting = false;
    this.isShown = (row) => !this.shownClasses.size || this.shownClasses.has(this.column.values[row]);
  }

  // Once for each frame, however often it is asked.
  redraw() {
    if (this.isWaiting) return;
    this.isWaiting = true;
    requestAnimationFrame(() => {
      this.isWaiting = false;
      this.looks ??= paint(this.data, this);
      this.renderer.draw(this.view, this.looks);
      this.names = drawOverlay(byId("overlay"), this.data, this.view, this);
      document.body.dataset.renderer = this.renderer.name;
    });
  }

  repaint() {
    this.looks = null;
    this.redraw();
  }

  resize() {
    const { width, height } = byId("map").getBoundingClientRect();
    Object.assign(this.view, { width, height });
    for (const canvas of [byId("points"), byId("overlay")]) {
      canvas.width = Math.max(Math.round(width * devicePixelRatio), 1);
      canvas.height = Math.max(Math.round(height * devicePixelRatio), 1);
    }
    this.redraw();
  }

  // A lost WebGL context stays lost, so a new canvas takes its place.
  fallBack() {
    byId("points").replaceWith(byId("points").cloneNode());
    this.renderer = canvasRenderer(byId("points"), this.data);
    this.redraw();
  }

  colourBy(column, theme = this.theme) {
    Object.assign(this, { column, theme });
    document.documentElement.dataset.theme = theme;
    this.shownClasses.clear();
    byId("legend").replaceChildren(...legendOf(this.data, this, (code) => this.toggleClass(code)));
    this.repaint();
  }

  toggleClass(code) {
    if (!this.shownClasses.delete(code)) this.shownClasses.add(code);
    this.repaint();
    return this.shownClasses.has(code);
  }

  // With -1, the marked rows get the panel back.
  choose(row) {
    this.chosenRow = row;
    const choose = (other) => this.choose(other);
    const rows = row < 0 && this.marked ? rowsOf(this.marked) : [];
    if (row >= 0) byId("details").replaceChildren(...detailsOfRow(this.data, row, choose));
    else byId("details").replaceChildren(...(rows.length ? detailsOfRows(this.data, rows, choose) : []));
    this.redraw();
  }

  mark(mask, query = "") {
    this.marked = mask;
    if (!query) byId("search").value = "";
    byId("matches").textContent = query && `Found in ${counted(rowsOf(mask).length, "row")}`;
    this.choose(-1);
    this.repaint();
  }

  hover(place, reach) {
    const tooltip = byId("tooltip");
    const row = place ? this.view.rowAt(place, reach, this.isShown) : -1;
    tooltip.hidden = row < 0;
    if (row < 0) return;
    tooltip.replaceChildren(factsOf(this.data, row));
    const beside = (at, size, room) =>
      at + TOOLTIP_GAP + size <= room ? at + TOOLTIP_GAP : Math.max(at - TOOLTIP_GAP - size, 0);
    tooltip.style.left = `${beside(place[0], tooltip.offsetWidth, this.view.width)}px`;
    tooltip.style.top = `${beside(place[1], tooltip.offsetHeight, this.view.height)}px`;
  }
}

function connectMap(viewer) {
  const { view } = viewer;
  const lasso = byId("lasso");
  const isLassoing = () => lasso.ariaPressed === "true";
  listen(byId("overlay"), byId("map"), view, {
    isLassoing,
    moved(corners) {
      viewer.corners = corners;
      viewer.hover(null);
      viewer.redraw();
    },
    hovered: (place, reach) => viewer.hover(place, reach),
    clicked(place, reach) {
      const row = view.rowAt(place, reach, viewer.isShown);
      if (row < 0 && viewer.chosenRow < 0) viewer.mark(null);
      else viewer.choose(row);
    },
    lassoed(corners) {
      const mask = view.rowsWithin(corners, viewer.isShown);
      viewer.mark(mask.includes(1) ? mask : null);
      lasso.ariaPressed = false;
    },
    cleared: () => viewer.mark(null),
  });
  lasso.addEventListener("click", () => {
    lasso.ariaPressed = !isLassoing();
  });
  byId("reset").addEventListener("click", () => {
    view.reset();
    viewer.redraw();
  });
  byId("points").addEventListener("webglcontextlost", () => viewer.fallBack());
  new ResizeObserver(() => viewer.resize()).observe(byId("map"));
}

function connectColours(viewer) {
  const { columns, trustColumn } = viewer.data;
  const options = [...columns.entries()]
    .filter(([place, { colours, range }]) => (colours || range) && place !== trustColumn)
    .map(([place, column]) => element("option", { value: place, selected: column === viewer.column }, column.name));
  byId("colour").append(element("option", { value: -1 }, "nothing"), ...options);
  byId("colour-choice").hidden = !options.length;
  byId("trust-choice").hidden = trustColumn === null;

  const apply = () => viewer.colourBy(columns[byId("trust").checked ? trustColumn : byId("colour").value] ?? null);
  byId("trust").addEventListener("change", apply);
  byId("colour").addEventListener("change", () => {
    byId("trust").checked = false;
    apply();
  });
  byId("theme").addEventListener("click", () =>
    viewer.colourBy(viewer.column, viewer.theme === "dark" ? "light" : "dark"),
  );
}

function connectSearch(viewer) {
  let timer;
  byId("search").addEventListener("input", () => {
    const query = byId("search").value.trim();
    clearTimeout(timer);
    timer = setTimeout(() => viewer.mark(query ? search(viewer.data, query) : null, query), SEARCH_DELAY_MS);
  });
}

const viewer = new Viewer(await loadData());
byId("notices").textContent = viewer.data.notices.join(" ");
byId("caption").textContent = viewer.data.caption;
byId("parameters").append(...termsOf(viewer.data.parameters));
connectMap(viewer);
connectColours(viewer);
connectSearch(viewer);
viewer.colourBy(viewer.column);
viewer.resize();
window.viewer = viewer; // for the browser's console

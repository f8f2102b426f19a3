// Mouse, touch and keyboard on the map.

// A pointer that moves less than this has clicked.
const CLICK_PIXELS = 5;
const MOUSE_REACH = 10;
const FINGER_REACH = 22;
const KEY_PIXELS = 50;
const KEY_ZOOM = 1.4;
const ZOOM_PER_WHEEL_PIXEL = 0.002;
const PIXELS_PER_WHEEL_LINE = 30;
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

// `actions` has: isLassoing, moved, hovered, clicked, lassoed and cleared.
export function listen(surface, map, view, actions) {
  const pointers = new Map();
  let travelled = 0;
  let corners = null;
  const drag = (across, down, event) =>
    view.isSolid && !event.shiftKey ? view.turn(across, down) : view.pan(across, down);

  surface.addEventListener("pointerdown", (event) => {
    surface.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, placeOf(event));
    travelled = pointers.size > 1 ? Number.POSITIVE_INFINITY : 0;
    corners = actions.isLassoing() && pointers.size === 1 ? [placeOf(event)] : null;
  });
  surface.addEventListener("pointermove", (event) => {
    const before = pointers.get(event.pointerId);
    const now = placeOf(event);
    if (!before) return actions.hovered(now, MOUSE_REACH);
    pointers.set(event.pointerId, now);
    travelled += distance(before, now);
    const other = [...pointers.values()].find((place) => place !== now);
    if (corners) corners.push(now);
    else if (other) pinch(view, other, before, now);
    else drag(now[0] - before[0], now[1] - before[1], event);
    actions.moved(corners ?? []);
  });
  surface.addEventListener("pointerup", (event) => {
    if (!pointers.delete(event.pointerId)) return;
    if (travelled < CLICK_PIXELS)
      actions.clicked(placeOf(event), event.pointerType === "touch" ? FINGER_REACH : MOUSE_REACH);
    else if (corners) actions.lassoed(corners);
    corners = null;
    actions.moved([]);
  });
  surface.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  surface.addEventListener("pointerleave", () => actions.hovered(null));
  surface.addEventListener("wheel", (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? PIXELS_PER_WHEEL_LINE : 1);
    view.zoomAt(Math.exp(-pixels * ZOOM_PER_WHEEL_PIXEL), placeOf(event));
    actions.moved([]);
  });
  map.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey) return;
    if (event.key in ARROWS) drag(...ARROWS[event.key].map((sign) => sign * KEY_PIXELS), event);
    else if (["+", "="].includes(event.key)) view.zoomAt(KEY_ZOOM);
    else if (event.key === "-") view.zoomAt(1 / KEY_ZOOM);
    else if (event.key === "0") view.reset();
    else if (event.key === "Escape") actions.cleared();
    else return;
    event.preventDefault();
    actions.moved([]);
  });
}

function placeOf(event) {
  return [event.offsetX, event.offsetY];
}

function distance(one, other) {
  return Math.hypot(one[0] - other[0], one[1] - other[1]);
}

// One finger has moved while the other rests. Both stay over what they touch.
function pinch(view, resting, before, now) {
  view.pan((now[0] - before[0]) / 2, (now[1] - before[1]) / 2);
  view.zoomAt(distance(resting, now) / (distance(resting, before) || 1), [
    (resting[0] + now[0]) / 2,
    (resting[1] + now[1]) / 2,
  ]);
}

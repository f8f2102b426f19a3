// Drawing the points pixel by pixel, for a browser without WebGL.

import { FADED_LEVEL, MARKED_LEVEL } from "./paint.js";
import { MARKED_GROWTH } from "./webgl.js";

const OPAQUE = 0xff000000;

export function canvasRenderer(canvas, data) {
  const context = canvas.getContext("2d");
  const draw = (view, looks) => {
    const { width, height } = canvas;
    const ratio = width / view.width;
    const image = context.createImageData(width, height);
    const pixels = new Uint32Array(image.data.buffer);
    const tops = new Float32Array(pixels.length);
    const [across, down, towards] = view.projections;
    const usual = discOf(ratio * view.diameter);
    const large = discOf(ratio * (view.diameter + MARKED_GROWTH));
    for (let row = 0; row < data.count; row++) {
      const level = looks[row] >>> 24;
      const top = view.isSolid && level > FADED_LEVEL ? FADED_LEVEL + 2 + towards(row) : level;
      const left = Math.floor(ratio * across(row));
      const upper = Math.floor(ratio * down(row));
      for (const [right, lower] of level === MARKED_LEVEL ? large : usual) {
        const at = (upper + lower) * width + left + right;
        if (left + right >= 0 && left + right < width && top > tops[at]) {
          tops[at] = top;
          pixels[at] = looks[row] | OPAQUE;
        }
      }
    }
    context.putImageData(image, 0, 0);
  };
  return { name: "canvas", draw };
}

// The offsets of its pixels from its centre.
function discOf(diameter) {
  const reach = Math.floor(diameter / 2);
  const steps = Array.from({ length: 2 * reach + 1 }, (_, step) => step - reach);
  return steps.flatMap((x) => steps.map((y) => [x, y])).filter(([x, y]) => Math.hypot(x, y) <= diameter / 2 + 0.25);
}

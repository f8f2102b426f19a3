// Where each row is on the screen, in CSS pixels.

export const BUTTONS_HEIGHT = 44;
const FILLED_SHARE = 0.92;
const MIN_ZOOM = 0.25;
const MAX_ZOOM = 2000;
const RADIANS_PER_PIXEL = 0.008;
// A point is this share of the gap between evenly spread ones, within two limits, and grows with the zoom.
const DIAMETER_SHARE = 0.45;
const MIN_DIAMETER = 1;
const USUAL_MAX_DIAMETER = 6;
const MAX_DIAMETER = 11;

export class View {
  constructor(data) {
    this.data = data;
    this.isSolid = data.extents.length === 3;
    this.width = 1;
    this.height = 1;
    this.reset();
  }

  reset() {
    this.zoom = 1;
    this.shift = [0, BUTTONS_HEIGHT / 2];
    this.yaw = this.isSolid ? 0.5 : 0;
    this.pitch = this.isSolid ? 0.3 : 0;
  }

  // Pixels for the longest axis.
  get scale() {
    const { extents } = this.data;
    const [across, up] = this.isSolid ? [1.2, 1.2] : extents;
    return this.zoom * FILLED_SHARE * Math.min(this.width / (across || 1), (this.height - BUTTONS_HEIGHT) / (up || 1));
  }

  get diameter() {
    const gap = Math.min(this.width, this.height) / Math.sqrt(this.data.count);
    const whole = Math.min(DIAMETER_SHARE * gap, USUAL_MAX_DIAMETER);
    return Math.max(Math.min(whole * Math.sqrt(this.zoom), MAX_DIAMETER), MIN_DIAMETER) * this.data.pointScale;
  }

  // Three rows of four: to pixels across, to pixels down, and to a height towards the eye between -1 and 1.
  get matrix() {
    const [cosYaw, sinYaw] = [Math.cos(this.yaw), Math.sin(this.yaw)];
    const [cosPitch, sinPitch] = [Math.cos(this.pitch), Math.sin(this.pitch)];
    const across = [cosYaw, 0, sinYaw].map((value) => value * this.scale);
    const down = [sinYaw * sinPitch, cosPitch, -cosYaw * sinPitch].map((value) => -value * this.scale);
    return [
      [...across, this.width / 2 + this.shift[0]],
      [...down, this.height / 2 + this.shift[1]],
      [-sinYaw * cosPitch, sinPitch, cosYaw * cosPitch, 0],
    ];
  }

  // Functions from a row to each of those three.
  get projections() {
    const [xs, ys, zs] = this.data.axes;
    return this.matrix.map(
      ([byX, byY, byZ, offset]) =>
        (row) =>
          byX * xs[row] + byY * ys[row] + byZ * zs[row] + offset,
    );
  }

  placeOf(row) {
    const [across, down] = this.projections;
    return [across(row), down(row)];
  }

  pan(across, down) {
    this.shift = [this.shift[0] + across, this.shift[1] + down];
  }

  turn(across, down) {
    this.yaw += across * RADIANS_PER_PIXEL;
    this.pitch += down * RADIANS_PER_PIXEL;
  }

  // What lies under that place stays there.
  zoomAt(factor, [x, y] = [this.width / 2, this.height / 2]) {
    const zoom = Math.min(Math.max(this.zoom * factor, MIN_ZOOM), MAX_ZOOM);
    const growth = zoom / this.zoom - 1;
    this.pan((this.shift[0] + this.width / 2 - x) * growth, (this.shift[1] + this.height / 2 - y) * growth);
    this.zoom = zoom;
  }

  // The nearest of the shown rows, or -1 if none is within reach.
  rowAt([x, y], reach, isShown) {
    const [across, down] = this.projections;
    let nearest = -1;
    let least = reach * reach;
    for (let row = 0; row < this.data.count; row++) {
      const square = (across(row) - x) ** 2 + (down(row) - y) ** 2;
      if (square < least && isShown(row)) {
        least = square;
        nearest = row;
      }
    }
    return nearest;
  }

  // A mask of the shown rows inside a polygon, which is filled on a canvas to look them up.
  rowsWithin(corners, isShown) {
    const [width, height] = [Math.ceil(this.width), Math.ceil(this.height)];
    const context = new OffscreenCanvas(width, height).getContext("2d");
    for (const corner of corners) context.lineTo(...corner);
    context.fill();
    const pixels = context.getImageData(0, 0, width, height).data;
    const [across, down] = this.projections;
    return new Uint8Array(this.data.count).map((_, row) => {
      const [x, y] = [Math.floor(across(row)), Math.floor(down(row))];
      return x >= 0 && x < width && pixels[4 * (y * width + x) + 3] > 127 && isShown(row);
    });
  }
}

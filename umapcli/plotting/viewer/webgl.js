// Drawing the points with WebGL.

import { FADED_LEVEL, MARKED_LEVEL } from "./paint.js";

export const MARKED_GROWTH = 1.5;

const VERTEX_SHADER = `
  attribute float x, y, z;
  attribute vec4 look;
  uniform vec4 across, down, height;
  uniform vec2 size;
  uniform float diameter, ratio, solidity;
  varying vec3 colour;
  varying float squaredRadius;
  void main() {
    vec4 place = vec4(x, y, z, 1.0);
    float level = floor(look.a * 255.0 + 0.5);
    bool isBackdrop = level <= ${FADED_LEVEL}.0;
    float top = isBackdrop ? -0.99 : mix(look.a * 1.8 - 0.9, dot(height, place), solidity);
    gl_Position = vec4(2.0 * dot(across, place) / size.x - 1.0, 1.0 - 2.0 * dot(down, place) / size.y, -top, 1.0);
    gl_PointSize = ratio * (diameter + (level >= ${MARKED_LEVEL}.0 ? ${MARKED_GROWTH} : 0.0));
    squaredRadius = gl_PointSize > 3.0 ? 0.25 : 1.0;
    colour = look.rgb;
  }`;
const FRAGMENT_SHADER = `
  precision mediump float;
  varying vec3 colour;
  varying float squaredRadius;
  void main() {
    vec2 offset = gl_PointCoord - 0.5;
    if (dot(offset, offset) > squaredRadius) discard;
    gl_FragColor = vec4(colour, 1.0);
  }`;

// Null if the browser has no WebGL.
export function webglRenderer(canvas, data) {
  const gl = canvas.getContext("webgl", { antialias: false });
  if (!gl) return null;
  const program = linked(gl);
  const upload = (name, values, size, type) => {
    const location = gl.getAttribLocation(program, name);
    gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ARRAY_BUFFER, values, gl.STATIC_DRAW);
    gl.enableVertexAttribArray(location);
    gl.vertexAttribPointer(location, size, type, type === gl.UNSIGNED_BYTE, 0, 0);
  };
  for (const [axis, name] of ["x", "y", "z"].entries()) upload(name, data.axes[axis], 1, gl.FLOAT);
  upload("look", new Uint32Array(0), 4, gl.UNSIGNED_BYTE); // its buffer stays bound
  gl.enable(gl.DEPTH_TEST);

  const uniform = (name) => gl.getUniformLocation(program, name);
  let uploaded = null;
  const draw = (view, looks) => {
    if (looks !== uploaded) gl.bufferData(gl.ARRAY_BUFFER, looks, gl.STATIC_DRAW);
    uploaded = looks;
    gl.viewport(0, 0, canvas.width, canvas.height);
    for (const [axis, name] of ["across", "down", "height"].entries()) gl.uniform4fv(uniform(name), view.matrix[axis]);
    gl.uniform2f(uniform("size"), view.width, view.height);
    gl.uniform1f(uniform("diameter"), view.diameter);
    gl.uniform1f(uniform("ratio"), canvas.width / view.width);
    gl.uniform1f(uniform("solidity"), view.isSolid);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    gl.drawArrays(gl.POINTS, 0, data.count);
  };
  return { name: "webgl", draw };
}

function linked(gl) {
  const program = gl.createProgram();
  for (const [kind, source] of [
    [gl.VERTEX_SHADER, VERTEX_SHADER],
    [gl.FRAGMENT_SHADER, FRAGMENT_SHADER],
  ]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  return program;
}

import { load } from "./digits.mjs";

const SIDE = 8; // of the model's image
const PEN = 0.17; // as a share of the digit's height: the model learned from thick strokes
const FINE = 8; // dots along a pixel's side

const [pad, answer, list, clear] = ["pad", "answer", "scores", "clear"].map((id) => document.getElementById(id));
const meters = Array.from({ length: 10 }, () =>
  list.appendChild(document.createElement("li")).appendChild(document.createElement("meter")),
);
const model = await load().catch((error) => {
  answer.textContent = `The model did not load: ${error.message}`;
  throw error;
});
let strokes = [];

function draw(context, width, place) {
  context.clearRect(0, 0, context.canvas.width, context.canvas.height);
  Object.assign(context, { lineWidth: width, lineCap: "round", lineJoin: "round" });
  for (const stroke of strokes) {
    context.beginPath();
    context.moveTo(...place(stroke[0]));
    for (const point of stroke) context.lineTo(...place(point));
    context.stroke();
  }
}

// The drawing as the model saw digits: centred, as tall as the image, and at most three quarters as wide.
function image() {
  const size = SIDE * FINE;
  const [[left, right], [top, bottom]] = [0, 1].map((axis) => {
    const places = strokes.flat().map((point) => point[axis]);
    return [Math.min(...places), Math.max(...places)];
  });
  const zoomY = (size * (1 - PEN)) / Math.max(bottom - top, 1);
  const zoomX = Math.min(zoomY, (size * (0.75 - PEN)) / Math.max(right - left, 1));
  const context = new OffscreenCanvas(size, size).getContext("2d");
  draw(context, size * PEN, ([x, y]) => [size / 2 + (x - (left + right) / 2) * zoomX, size / 2 + (y - (top + bottom) / 2) * zoomY]);
  const { data } = context.getImageData(0, 0, size, size);
  const pixels = new Float32Array(SIDE * SIDE);
  for (let dot = 0; dot < size * size; dot++) {
    const [row, column] = [dot / size, dot % size].map((at) => Math.floor(at / FINE));
    pixels[row * SIDE + column] += data[4 * dot + 3] / 255 / FINE ** 2;
  }
  return pixels;
}

function update() {
  draw(pad.getContext("2d"), 16, (point) => point);
  const scores = strokes.length ? Object.values(model.run(image()))[0] : new Float32Array(meters.length);
  meters.forEach((meter, digit) => (meter.value = scores[digit]));
  answer.textContent = strokes.length ? `It is a ${scores.indexOf(Math.max(...scores))}.` : "Ready.";
}

pad.onpointerdown = (event) => {
  pad.setPointerCapture(event.pointerId);
  strokes.push([[event.offsetX, event.offsetY]]);
  update();
};
pad.onpointermove = (event) => {
  if (!pad.hasPointerCapture(event.pointerId) || !strokes.length) return;
  strokes.at(-1).push([event.offsetX, event.offsetY]);
  update();
};
clear.onclick = () => {
  strokes = [];
  update();
};
update();

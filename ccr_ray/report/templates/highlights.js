// An image, with a concept's `Highlight` from highlights.py over it. Needs widgets.js.
const boxOf = ([left, top, right, bottom]) => ({ x: left, y: top, width: right - left, height: bottom - top });

function overlay({ size: [width, height], window: covered, columns, heat, outlines }) {
  const [cells, [left, top, right, bottom]] = [bytes(heat), covered];
  const rows = cells.length / columns;
  const [canvas, pixels] = [make("canvas", { width: columns, height: rows }), new ImageData(columns, rows)];
  cells.forEach((level, cell) => pixels.data.set([8, 14, 40, 0.45 * (255 - level)], 4 * cell));
  canvas.getContext("2d", { willReadFrequently: true }).putImageData(pixels, 0, 0);
  // The inner svg clips what an encoder's padding puts outside the image.
  return make("svg", { class: "highlight", viewBox: `0 0 ${width} ${height}`, "aria-hidden": true }, make("svg", { width, height },
    make("path", { class: "unseen", d: `M0 0H${width}V${height}H0zM${left} ${top}H${right}V${bottom}H${left}z` }),
    make("image", { href: canvas.toDataURL(), ...boxOf(covered), preserveAspectRatio: "none" }),
    outlines.map((box) => make("rect", boxOf(box)))));
}

// Without a `source`, the image's name stands in its place.
function frame(source, name, highlight = null) {
  if (!source) return make("span", { class: "frame nameless" }, name);
  return make("span", { class: "frame" }, make("img", { src: source, alt: name }), highlight && overlay(highlight));
}

const closeUp = (source, { size: [width, height], close_up: box }) => make("svg",
  { class: "crop", viewBox: Object.values(boxOf(box)).join(" "), preserveAspectRatio: "xMidYMid slice", "aria-hidden": true },
  make("image", { href: source, width, height, preserveAspectRatio: "none" }));

// A picture, with a concept's `Highlight` from highlights.py over it. Needs widgets.js.
function overlay({ size: [width, height], window: [left, top, right, bottom], columns, heat, best }) {
  const cells = bytes(heat);
  const rows = cells.length / columns;
  const [canvas, pixels] = [make("canvas", { width: columns, height: rows }), new ImageData(columns, rows)];
  cells.forEach((level, cell) => pixels.data.set([8, 14, 40, 0.45 * (255 - level)], 4 * cell));
  canvas.getContext("2d", { willReadFrequently: true }).putImageData(pixels, 0, 0);
  const [across, down] = [(right - left) / columns, (bottom - top) / rows];
  // The inner svg clips what an encoder's padding puts outside the picture.
  return make("svg", { class: "highlight", viewBox: `0 0 ${width} ${height}`, "aria-hidden": true }, make("svg", { width, height },
    make("path", { class: "unseen", d: `M0 0H${width}V${height}H0zM${left} ${top}H${right}V${bottom}H${left}z` }),
    make("image", { href: canvas.toDataURL(), x: left, y: top, width: right - left, height: bottom - top, preserveAspectRatio: "none" }),
    best.map((cell) => make("rect", { x: left + across * (cell % columns), y: top + down * Math.floor(cell / columns), width: across, height: down }))));
}

// Without a `source`, the picture's name stands in its place.
function frame(source, name, highlight = null) {
  if (!source) return make("span", { class: "frame nameless" }, name);
  return make("span", { class: "frame" }, make("img", { src: source, alt: name }), highlight && overlay(highlight));
}

// The highlight's best region with its neighbours, cut from the picture.
function closeUp(source, { size: [width, height], window: [left, top, right, bottom], columns, heat, best: [cell] }) {
  const [across, down] = [(right - left) / columns, (bottom - top) / (bytes(heat).length / columns)];
  const side = Math.min(width, height, 3 * Math.sqrt(across * down));
  const start = (middle, length) => Math.min(Math.max(middle - side / 2, 0), length - side);
  const [x, y] = [start(left + across * ((cell % columns) + 0.5), width), start(top + down * (Math.floor(cell / columns) + 0.5), height)];
  return make("svg", { class: "crop", viewBox: `${x} ${y} ${side} ${side}`, "aria-hidden": true },
    make("image", { href: source, width, height, preserveAspectRatio: "none" }));
}

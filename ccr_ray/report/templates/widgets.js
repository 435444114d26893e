// Names reach the page only as text nodes and attribute values, never as markup.
const SHAPES = new Set(["svg", "g", "circle", "line", "path", "rect", "text", "title"]);

function make(tag, attributes = {}, ...children) {
  const node = SHAPES.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child !== null));
  return node;
}

const fill = (id, ...children) => document.getElementById(id).replaceChildren(...children);
const percent = (value) => `${(100 * value).toFixed(1)}%`;
const fixed = (digits) => (value) => value.toFixed(digits);
const brief = (value) => (typeof value === "number" ? String(+value.toPrecision(4)) : String(value ?? "none"));

// The position of a value between the pixels `from` and `to`, and round values to mark.
function scale(values, from, to, log = false) {
  const warp = log ? Math.log : (value) => value;
  const [least, most] = [Math.min, Math.max].map((pick) => warp(pick(...values)));
  const margin = (most - least) * 0.06 || 0.05;
  const [low, high] = [least - margin, most + margin];
  const at = (value) => from + ((warp(value) - low) / (high - low)) * (to - from);
  const round = [-4, -3, -2, -1, 0, 1, 2, 3, 4].flatMap((power) => [1, 2, 5].map((m) => m * 10 ** power));
  const step = round.find((size) => (high - low) / size <= 8);
  const marks = log ? round : Array.from({ length: 10 }, (_, i) => (Math.ceil(low / step) + i) * step);
  at.ticks = marks.filter((value) => warp(value) >= low && warp(value) <= high);
  if (at.ticks.length < 2) at.ticks = [...new Set([Math.min(...values), Math.max(...values)])];
  return at;
}

// An empty chart, and the functions that place a value on it.
function chart({ width, height, right = 16, xs, ys, xLabel, yLabel, log, yFormat = brief }) {
  const [left, bottom] = [68, height - 44];
  const [x, y] = [scale(xs, left, width - right, log), scale(ys, bottom, 10)];
  const label = (attributes, words) => make("text", { fill: "#424a53", "text-anchor": "middle", ...attributes }, words);
  const rule = (x1, y1, x2, y2) => make("line", { x1, y1, x2, y2, stroke: "#e4e8ec" });
  const svg = make("svg", { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": `${yLabel} against ${xLabel}` },
    x.ticks.flatMap((v) => [rule(x(v), 10, x(v), bottom), label({ x: x(v), y: bottom + 17 }, brief(v))]),
    y.ticks.flatMap((v) => [rule(left, y(v), width - right, y(v)), label({ x: left - 6, y: y(v) + 4, "text-anchor": "end" }, yFormat(v))]),
    label({ x: (left + width - right) / 2, y: height - 6 }, xLabel),
    label({ transform: `translate(13 ${bottom / 2}) rotate(-90)` }, yLabel));
  return { svg, x, y, label, bottom };
}

// Signed bars on one baseline. Each item is [name, value, tooltip].
function bars(items, format) {
  const values = items.map(([, value]) => value);
  const low = Math.min(0, ...values);
  const span = Math.max(0, ...values) - low || 1;
  return make("div", { class: "bars" }, items.flatMap(([name, value, tip = name]) => [
    make("span", { class: "name", title: tip }, name),
    make("div", {}, make("div", {
      class: value < 0 ? "bar against" : "bar",
      style: `margin-left:${(100 * (Math.min(value, 0) - low)) / span}%;width:${(100 * Math.abs(value)) / span}%`,
    })),
    make("span", { class: "value" }, format(value)),
  ]));
}

// A table that sorts, filters and shows one page at a time, so that thousands of rows stay quick.
// A column is [heading, the row's value, how to show a number].
function table(rows, columns, { pageSize = 15, onClick = null } = {}) {
  const show = (value, format) => (value === null ? "" : format ? format(value) : String(value));
  let listed = rows.map((row) => ({ row, values: columns.map(([, value]) => value(row)) }));
  let [query, page, sortedBy, direction] = ["", 0, -1, 1];
  const [body, pager] = [make("tbody"), make("div", { class: "pager" })];

  function draw() {
    const found = listed.filter(({ values }) => values.some((v) => String(v ?? "").toLowerCase().includes(query)));
    const [start, end] = [page * pageSize, Math.min((page + 1) * pageSize, found.length)];
    body.replaceChildren(...found.slice(start, end).map(({ row, values }) =>
      make("tr", onClick ? { class: "clickable", click: () => onClick(row) } : {},
        values.map((v, i) => make("td", typeof v === "number" ? { class: "number" } : {}, show(v, columns[i][2]))))));
    const turn = (words, by, off) => make("button", { click: () => { page += by; draw(); }, ...(off ? { disabled: "" } : {}) }, words);
    if (rows.length > pageSize) {
      pager.replaceChildren(turn("Previous", -1, page === 0), turn("Next", 1, end === found.length),
        found.length ? `${start + 1} to ${end} of ${found.length}` : "Nothing matches.");
    }
  }

  function sort(column) {
    [sortedBy, direction, page] = [column, sortedBy === column ? -direction : 1, 0];
    const key = (item) => item.values[column] ?? -Infinity;
    listed = [...listed].sort((a, b) => direction * ((key(a) > key(b)) - (key(a) < key(b))));
    draw();
  }

  draw();
  const filter = make("input", {
    type: "search", placeholder: "Filter", "aria-label": "Filter",
    input: (event) => { [query, page] = [event.target.value.toLowerCase(), 0]; draw(); },
  });
  const headings = columns.map(([heading], i) => make("th", {}, make("button", { title: "Sort", click: () => sort(i) }, heading)));
  return make("div", {}, rows.length > pageSize ? filter : null,
    make("table", {}, make("thead", {}, make("tr", {}, headings)), body), pager);
}

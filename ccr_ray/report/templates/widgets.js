// Names reach the page only as text nodes and attribute values, never as markup.
const SHAPES = new Set(["svg", "g", "circle", "line", "path", "rect", "text", "title", "image"]);
const SOURCES = { phrase: "phrase", examples: "from examples", discovered: "discovered" };
const present = (children) => children.flat(Infinity).filter((child) => (child ?? false) !== false);

function make(tag, attributes = {}, ...children) {
  const node = SHAPES.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

const byId = (id) => document.getElementById(id);
const fill = (id, ...children) => byId(id)?.replaceChildren(...present(children));
const quiet = (...words) => make("p", { class: "quiet" }, words);
const link = (words, click) => make("button", { class: "link", click }, words);
const button = (words, click, look = "") => make("button", { class: `button ${look}`, type: "button", click }, words);
const count = (value) => value.toLocaleString("en");
// As Python rounds, so that a figure reads the same everywhere: `toFixed` sends an exact tie up.
const fixed = (digits) => (value) => {
  const tie = Math.abs(value * 2 ** (digits + 1)) % 2 === 1;
  const text = (tie ? (2 * Math.round((value * 10 ** digits) / 2)) / 10 ** digits : value).toFixed(digits);
  return text.replace("-", +text ? "−" : "");
};
const percent = (value) => `${fixed(1)(100 * value)}%`;
const whole = (share) => `${fixed(0)(100 * share)}%`;
const likely = (chance) => (chance > 0.995 ? ">99%" : whole(chance));
const signed = (value) => fixed(2)(value).replace(/^(?!−)/, "+");
const brief = (value) => (typeof value === "number" ? String(+value.toPrecision(4)) : String(value ?? "none"));
const bytes = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

// The position of a value between the pixels `from` and `to`, and round values to mark.
function scale(values, from, to, log = false) {
  const warp = log ? Math.log : (value) => value;
  const [least, most] = [Math.min, Math.max].map((pick) => warp(pick(...values)));
  const margin = (most - least) * 0.07 || 0.05;
  const [low, high] = [least - margin, most + margin];
  const at = (value) => from + ((warp(value) - low) / (high - low)) * (to - from);
  const round = [-4, -3, -2, -1, 0, 1, 2, 3, 4].flatMap((power) => [1, 2, 5].map((m) => m * 10 ** power));
  const room = Math.min(8, Math.abs(to - from) / 48);
  const step = round.find((size) => (high - low) / size <= room);
  const marks = log ? round : Array.from({ length: 10 }, (_, i) => (Math.ceil(low / step) + i) * step);
  at.ticks = marks.filter((value) => warp(value) >= low && warp(value) <= high);
  if (at.ticks.length < 2) at.ticks = [...new Set([Math.min(...values), Math.max(...values)])];
  return at;
}

// An empty chart, and the functions that place a value on it. Its units are the screen's pixels,
// so its labels keep their size at any width.
function chart({ width, height, xs, ys, xLabel, yLabel, log, xFormat = brief, yFormat = brief }) {
  const [left, right, bottom] = [62, width - 14, height - 42];
  const [x, y] = [scale(xs, left, right, log), scale(ys, bottom, 10)];
  const label = (attributes, words) => make("text", { "text-anchor": "middle", ...attributes }, words);
  const svg = make("svg", { width, height, role: "img", "aria-label": `${yLabel} against ${xLabel}` },
    x.ticks.map((v) => [make("line", { x1: x(v), x2: x(v), y1: 10, y2: bottom }), label({ x: x(v), y: bottom + 17 }, xFormat(v))]),
    y.ticks.map((v) => [make("line", { x1: left, x2: right, y1: y(v), y2: y(v) }), label({ x: left - 6, y: y(v) + 4, "text-anchor": "end" }, yFormat(v))]),
    label({ x: (left + right) / 2, y: height - 5 }, log ? `${xLabel} (log scale)` : xLabel),
    label({ transform: `translate(11 ${bottom / 2}) rotate(-90)` }, yLabel));
  return { svg, x, y, label, left, right, bottom };
}

// Calls `draw` with an element's width, now and whenever that changes.
function atEachWidth(id, draw) {
  let width = null;
  const check = () => width !== byId(id).clientWidth && draw((width = byId(id).clientWidth));
  check();
  new ResizeObserver(() => requestAnimationFrame(check)).observe(byId(id));
}

// One line of a list of class "bars": a name, its value, and a bar of `value / longest`.
function bar(name, value, longest, { format = fixed(2), look = "", before = null, after = null } = {}) {
  return make("li", { class: look || (value < 0 ? "against" : "") }, before,
    make("div", {},
      make("div", { class: "ends" }, make("span", { class: "name" }, name), make("span", { class: "value" }, format(value))),
      make("div", { class: "bar", style: `width:${(100 * Math.abs(value)) / (longest || 1)}%` }),
      after));
}

// Shows one page of `items` at a time, so that thousands stay quick. `show` is given each page.
// The filter searches `text(item)`. Its controls are never replaced, so they keep the focus.
function pager(items, pageSize, text, show) {
  let [query, page, found] = ["", 0, items];
  const status = make("span", { class: "quiet", role: "status" });
  const exists = (number) => number >= 0 && number * pageSize < found.length;
  const turn = (words, by) => button(words, () => exists(page + by) && draw(page + by));
  const [previous, next] = [turn("Previous", -1), turn("Next", 1)];

  function draw(number = 0) {
    found = query ? items.filter((item) => text(item).toLowerCase().includes(query)) : items;
    page = number;
    const shown = found.slice(page * pageSize, (page + 1) * pageSize);
    show(shown);
    previous.setAttribute("aria-disabled", !exists(page - 1));
    next.setAttribute("aria-disabled", !exists(page + 1));
    status.textContent = found.length
      ? `${count(page * pageSize + 1)} to ${count(page * pageSize + shown.length)} of ${count(found.length)}`
      : "Nothing matches.";
  }

  draw();
  const filter = make("input", {
    type: "search", placeholder: "Filter", "aria-label": "Filter",
    input: (event) => { query = event.target.value.toLowerCase(); draw(); },
  });
  return { draw, controls: items.length > pageSize && make("div", { class: "row" }, filter, previous, next, status) };
}

function cards(items, pageSize, text, card, look = "cards") {
  const grid = make("div", { class: look });
  return [pager(items, pageSize, text, (shown) => grid.replaceChildren(...shown.map(card))).controls, grid];
}

// A table that sorts, and filters on the text that it shows. A column is [heading, the row's
// value, how to show a number]. With `open`, each row's first cell is a button.
function table(rows, columns, { pageSize = 12, open = null } = {}) {
  const listed = rows.map((row) => {
    const values = columns.map(([, value]) => value(row) ?? null);
    return { row, values, cells: values.map((v, i) => (v === null ? "" : (columns[i][2] ?? String)(v))) };
  });
  const kind = (i) => (i && columns[i][2] ? "number" : columns[i][2] ? "" : "words");
  const body = make("tbody");
  const { draw, controls } = pager(listed, pageSize, ({ cells }) => cells.join("\n"), (shown) =>
    body.replaceChildren(...shown.map(({ row, cells }) => make("tr", {}, cells.map((cell, i) =>
      make("td", { class: kind(i), "data-heading": columns[i][0] }, open && !i ? link(cell, () => open(row)) : cell))))));

  function sort(column) {
    const direction = headings[column].getAttribute("aria-sort") === "ascending" ? -1 : 1;
    headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    headings[column].setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const key = (item) => item.values[column] ?? -Infinity;
    listed.sort((a, b) => direction * ((key(a) > key(b)) - (key(a) < key(b))));
    draw();
  }

  const headings = columns.map(([heading], i) =>
    make("th", { class: kind(i) }, make("button", { title: "Sort", click: () => sort(i) }, heading)));
  return [controls, make("div", { class: columns.length > 4 ? "scroll wide" : "scroll" }, make("table", {}, make("thead", {}, make("tr", {}, headings)), body))];
}

// Pages open over the document, in <dialog id="page">. Each is a step in the browser's history, so
// its Back closes one. A frame, such as MLflow's, may not navigate: there the buttons alone do it.
const [pageStack, inHistory] = [[], window === window.top];
let pageDepth = 0;
let goingBack = false;

function openPage(content) {
  pageStack.length = pageDepth;
  pageStack.push(make("div", { tabindex: -1 },
    make("div", { class: "row controls" }, pageDepth > 0 && button("Back", () => closePages(1)), button("Close", () => closePages())),
    content));
  showPage(pageStack.length);
  matchHistory();
}

function closePages(steps = pageDepth) {
  showPage(Math.max(pageDepth - steps, 0));
  matchHistory();
}

// Going back takes a moment, and a step that was added meanwhile would be lost.
function matchHistory() {
  if (!inHistory || goingBack) return;
  let steps = history.state?.pageDepth ?? 0;
  goingBack = steps > pageDepth;
  if (goingBack) history.go(pageDepth - steps);
  while (steps < pageDepth) history.pushState({ ...history.state, pageDepth: ++steps }, "");
}

function showPage(depth) {
  pageDepth = depth <= pageStack.length ? depth : 0; // A reload forgets the pages.
  if (!pageDepth) return byId("page")?.close();
  fill("page", pageStack[depth - 1]);
  if (!byId("page").open) byId("page").showModal();
  pageStack[depth - 1].focus();
  byId("page").scrollTop = 0;
}

addEventListener("popstate", (event) => {
  if (!goingBack) return showPage(event.state?.pageDepth ?? 0);
  goingBack = false;
  matchHistory();
});
byId("page")?.addEventListener("click", (event) => event.target === byId("page") && closePages());
byId("page")?.addEventListener("cancel", (event) => { event.preventDefault(); closePages(); });
byId("page")?.addEventListener("close", () => byId("page").open || closePages());

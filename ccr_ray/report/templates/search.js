// The trials, the front, and which settings matter.
const { objectives } = sweep;
const plotted = sweep.trials.filter((trial) => trial.val?.ael > 0);
const onFront = (trial) => trial.stand_in === trial.number;
const formatOf = (objective) => (objective.maximise ? percent : fixed(objective.reference > 1 ? 1 : 3));
const axes = { y: objectives[0], x: objectives[1] ?? { label: "trial" } };
const NEAR = 14; // pixels within which points count as lying under each other
let picked = sweep.trials.find((trial) => trial.number === sweep.chosen);
let places = new Map(); // a trial -> its point on the chart

function standing(trial) {
  if (trial.number === sweep.chosen) return "chosen";
  if (trial.state !== "complete") return trial.state === "pruned" ? "stopped early" : "failed";
  if (trial.stand_in === null) return "no concepts";
  return onFront(trial) ? "front" : "beaten";
}

function near([x, y]) {
  const distance = (trial) => Math.hypot(places.get(trial)[0] - x, places.get(trial)[1] - y);
  return [...places.keys()].filter((trial) => distance(trial) <= NEAR).sort((a, b) => distance(a) - distance(b));
}

function showTrial(trial) {
  picked = trial;
  drawFront();
  const pairs = (entries) => make("table", {}, entries.map(([name, value]) =>
    make("tr", {}, make("td", {}, name), make("td", { class: "number" }, value))));
  const params = (searched) => Object.entries(trial.params)
    .filter(([name]) => sweep.searched.includes(name) === searched)
    .map(([name, value]) => [name, brief(value)]);
  const words = {
    chosen: "It was chosen, as the best on the Pareto front given the limits on concepts and drift.",
    front: "It is on the Pareto front.",
    beaten: `Its model was not kept, since trial ${trial.stand_in} is as good in every way.`,
    "stopped early": `Stopped after ${trial.epochs} of ${trial.params.epochs} epochs. It has no model.`,
    "no concepts": "It found no concept in any image, so it explains nothing.",
    failed: `Failed: ${trial.error}`,
  }[standing(trial)];
  const neighbours = places.has(trial) ? near(places.get(trial)).filter((other) => other !== trial) : [];
  const measured = objectives.filter((objective) => (trial.val?.[objective.name] ?? null) !== null);
  fill("detail",
    make("h3", {}, `Trial ${trial.number}`),
    quiet(words, trial.stand_in !== null && ` To copy trial ${trial.stand_in}'s model into a folder of its own, run this in the folder of this report:`),
    trial.stand_in !== null && make("pre", {}, `ccr select . --trial ${trial.stand_in} --out model-${trial.stand_in}`),
    pairs([...measured.map((o) => [o.label, formatOf(o)(trial.val[o.name])]), ...params(true)]),
    make("details", {}, make("summary", {}, "Settings that were not searched"), pairs(params(false))),
    neighbours.length > 0 && make("div", { class: "row quiet", id: "neighbours" }, "Also at this point:",
      neighbours.map((other) => link(String(other.number), () => openTrial(other)))));
}

function openTrial(trial) {
  showTrial(trial);
  byId("detail").focus();
}

function drawFront() {
  const value = (trial, axis) => (axes[axis].name ? trial.val[axes[axis].name] : trial.number);
  const trials = plotted.filter((trial) => value(trial, "x") !== null && value(trial, "y") !== null);
  places = new Map();
  if (!trials.length) return fill("front", quiet("No trial has both of these figures."));
  const [xs, ys] = ["x", "y"].map((axis) => trials.map((trial) => value(trial, axis)));
  const tick = (objective) => (objective.maximise ? (share) => `${brief(100 * share)}%` : brief);
  const width = byId("front").clientWidth;
  const { svg, x, y, label, left, right, bottom } = chart({
    width, height: Math.min(420, Math.max(280, 0.6 * width)), xs, ys, log: Math.min(...xs) > 0 && axes.x.reference > 1,
    xLabel: axes.x.label, yLabel: axes.y.label, xFormat: tick(axes.x), yFormat: tick(axes.y),
  });
  const limit = x(sweep.limits[axes.x.limit] ?? NaN);
  if (limit >= left && limit <= right) {
    svg.append(make("line", { class: "limit", x1: limit, x2: limit, y1: 10, y2: bottom }), label({ x: limit - 5, y: bottom - 6, "text-anchor": "end" }, "limit"));
  }
  for (const trial of trials.sort((a, b) => onFront(a) - onFront(b))) {
    const [cx, cy] = [x(value(trial, "x")), y(value(trial, "y"))];
    places.set(trial, [cx, cy]);
    const common = { class: onFront(trial) ? "point front" : "point", "data-trial": trial.number };
    const tip = make("title", {}, `Trial ${trial.number}`);
    svg.append(trial.state === "pruned"
      ? make("path", { ...common, d: `M${cx - 4} ${cy - 4}l8 8m0 -8l-8 8` }, tip)
      : make("circle", { ...common, cx, cy, r: onFront(trial) ? 6.5 : 4.5 }, tip));
  }
  for (const [trial, [cx, cy]] of places) {
    if (trial === picked) svg.append(make("circle", { class: "ring picked", cx, cy, r: 8 }));
    if (trial.number === sweep.chosen) svg.append(make("circle", { class: "ring", cx, cy, r: 13 }));
  }
  svg.addEventListener("click", (event) => {
    const box = svg.getBoundingClientRect();
    const [nearest] = near([event.clientX - box.left, event.clientY - box.top]);
    if (nearest) showTrial(nearest);
  });
  fill("front", svg);
}

const axisMenu = (axis, name) => make("select", {
  "aria-label": name, change: (event) => { axes[axis] = objectives[event.target.selectedIndex]; showTrial(picked); },
}, objectives.map((objective) => make("option", objective === axes[axis] ? { selected: "" } : {}, objective.label)));
if (objectives.length > 2) fill("axes", make("div", { class: "row", style: "margin-top:0" }, axisMenu("y", "Vertical axis"), "against", axisMenu("x", "Horizontal axis")));
atEachWidth("front", () => showTrial(picked));

const STANDINGS = ["chosen", "front", "beaten", "no concepts", "stopped early", "failed"];
const place = (trial) => STANDINGS.indexOf(standing(trial));
fill("trial-table", table([...sweep.trials].sort((a, b) => place(a) - place(b) || a.val?.ael - b.val?.ael), [
  ["trial", (trial) => trial.number, String],
  ["standing", standing],
  ...objectives.map((objective) => [objective.label, (trial) => trial.val?.[objective.name], formatOf(objective)]),
  ...sweep.searched.map((name) => [name, (trial) => trial.params[name], brief]),
], { pageSize: 8, open: openTrial }));

atEachWidth("hypervolume", (width) => {
  const { svg, x, y } = chart({ width, height: 260, xs: [0, ...sweep.minutes], ys: sweep.hypervolumes, xLabel: "minutes, summed over the trials", yLabel: "hypervolume" });
  const steps = sweep.minutes.map((minute, i) => (i ? `H${x(minute)}V` : `M${x(minute)} `) + y(sweep.hypervolumes[i]));
  svg.append(make("path", { class: "steps", d: `${steps.join("")}h0` }));
  fill("hypervolume", svg);
});

fill("importances", objectives.map((objective) => {
  const shares = Object.entries(sweep.importances[objective.name] ?? {});
  return [make("h4", {}, objective.label), shares.length
    ? make("ul", { class: "bars" }, shares.map(([name, share]) => bar(name, share, 1, { format: percent })))
    : make("small", {}, "No setting stands out.")];
}));

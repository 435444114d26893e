const data = JSON.parse(document.getElementById("data").textContent);
const [accuracy, , deviation] = data.objectives;
const accuracyLabel = accuracy.replace("_", " ");
const onFront = (trial) => trial.stand_in === trial.number;

function showTrial(trial) {
  document.querySelector(".picked")?.classList.remove("picked");
  document.querySelector(`[data-trial="${trial.number}"]`).classList.add("picked");
  const pairs = (entries) => make("table", {}, entries.map(([name, value]) =>
    make("tr", {}, make("td", {}, name), make("td", {}, value))));
  const params = (searched) => Object.entries(trial.params)
    .filter(([name]) => data.searched.includes(name) === searched)
    .map(([name, value]) => [name, brief(value)]);
  let standing = `Dominated, so its model was not kept. Trial ${trial.stand_in} is as good in every way:`;
  if (onFront(trial)) standing = trial.number === data.chosen ? "On the front, and chosen." : "On the front.";
  if (trial.state === "pruned") standing = `Stopped early, after ${trial.epochs} of ${trial.params.epochs} epochs. It has no model.`;
  const command = `${data.select} --trial ${trial.stand_in} --out model-${trial.stand_in}`;
  fill("detail", make("div", {},
    make("h3", {}, `Trial ${trial.number}`),
    make("p", { class: "quiet" }, standing),
    trial.stand_in === null ? null : make("pre", {}, command),
    pairs([
      [accuracyLabel, percent(trial.val[accuracy])],
      ["concepts per image", trial.val.ael.toFixed(1)],
      [deviation, trial.val[deviation].toFixed(3)],
      ["images with no concept", percent(trial.val.empty_rate)],
      ...params(true),
    ]),
    make("details", {}, make("summary", {}, "Fixed parameters"), pairs(params(false)))));
}

function drawFront() {
  const trials = data.trials.filter((trial) => trial.val?.ael > 0);
  const { svg, x, y, label, bottom } = chart({
    width: 760, height: 440, right: 96, log: true, yFormat: (value) => `${brief(100 * value)}%`,
    xs: trials.map((t) => t.val.ael), xLabel: "concepts per image",
    ys: trials.map((t) => t.val[accuracy]), yLabel: `validation ${accuracyLabel}`,
  });
  const farthest = Math.max(...trials.map((t) => t.val[deviation]), 1e-9);
  const colour = (t) => data.ramp[Math.round((t.val[deviation] / farthest) * (data.ramp.length - 1))];
  const band = (bottom - 60) / data.ramp.length;
  svg.append(
    ...data.ramp.map((fill, i) => make("rect", { x: 686, y: bottom - 20 - (i + 1) * band, width: 14, height: band + 0.5, fill })),
    label({ x: 712, y: 28 }, deviation),
    ...[0, 0.5, 1].map((share) => label({ x: 706, y: bottom - 16 - share * (bottom - 60), "text-anchor": "start" }, (share * farthest).toFixed(3))));
  const limit = data.limits.max_concepts && x(data.limits.max_concepts);
  if (limit >= 68 && limit <= 664) {
    svg.append(make("line", { x1: limit, x2: limit, y1: 10, y2: bottom, stroke: "#57606a", "stroke-dasharray": "4 4" }),
      label({ x: limit - 5, y: bottom - 6, "text-anchor": "end" }, "limit"));
  }
  const layer = (t) => onFront(t) + (t.number === data.chosen);
  for (const trial of trials.sort((a, b) => layer(a) - layer(b))) {
    const [cx, cy] = [x(trial.val.ael), y(trial.val[accuracy])];
    const common = {
      class: onFront(trial) ? "point front" : "point", "data-trial": trial.number, click: () => showTrial(trial),
      keydown: (event) => event.key === "Enter" && showTrial(trial),
    };
    const tip = make("title", {}, `Trial ${trial.number}: ${percent(trial.val[accuracy])}, ${deviation} ${trial.val[deviation].toFixed(3)}`);
    const look = onFront(trial) ? { r: 7, stroke: "#1b1f23", tabindex: 0, role: "button" } : { r: 5, opacity: 0.3 };
    svg.append(trial.state === "pruned"
      ? make("path", { ...common, d: `M${cx - 4} ${cy - 4}l8 8m0 -8l-8 8`, stroke: colour(trial), "stroke-width": 2.5, opacity: 0.35 }, tip)
      : make("circle", { ...common, ...look, cx, cy, fill: colour(trial) }, tip));
    if (trial.number === data.chosen) svg.append(make("circle", { cx, cy, r: 14, fill: "none", stroke: "#1b1f23", "stroke-width": 2, "pointer-events": "none" }));
  }
  fill("front", svg);
  fill("front-table", table(trials.filter(onFront).sort((a, b) => a.val.ael - b.val.ael), [
    ["trial", (t) => t.number],
    [accuracyLabel, (t) => t.val[accuracy], percent],
    ["concepts per image", (t) => t.val.ael, fixed(1)],
    [deviation, (t) => t.val[deviation], fixed(3)],
    ...data.searched.map((name) => [name, (t) => t.params[name], brief]),
  ], { pageSize: 8, onClick: showTrial }));
  showTrial(trials.find((trial) => trial.number === data.chosen));
}

function drawSearch() {
  const { svg, x, y } = chart({
    width: 540, height: 340, xs: [0, ...data.minutes], ys: data.hypervolumes,
    xLabel: "minutes of training, summed over the trials", yLabel: "hypervolume",
  });
  const steps = data.minutes.map((minute, i) => (i ? `H${x(minute)}V` : `M${x(minute)} `) + y(data.hypervolumes[i]));
  svg.append(make("path", { d: `${steps.join("")}h0`, fill: "none", stroke: "#0072b2", "stroke-width": 2.5, "stroke-linecap": "round" }));
  fill("hypervolume", svg);
  const groups = Object.entries(data.importances).flatMap(([objective, shares]) =>
    [make("p", { class: "quiet" }, objective), bars(Object.entries(shares), percent)]);
  if (groups.length && data.trials.length < 50) groups.push(make("p", { class: "quiet" }, "With under 50 trials, these are rough."));
  fill("importances", ...(groups.length ? groups : ["Too few trials are complete to tell."]));
}

function drawExample({ explanation: why, right, thumbnail }) {
  const bySize = [...why.concepts].sort((a, b) => Math.abs(b.contribution) - Math.abs(a.contribution));
  const items = bySize.slice(0, 10).sort((a, b) => b.contribution - a.contribution)
    .map((c) => [c.name, c.contribution, `${c.name}: score ${brief(c.score)} × weight ${brief(c.weight)}`]);
  const rest = bySize.slice(10);
  if (rest.length) items.push([`(${rest.length} more)`, rest.reduce((sum, c) => sum + c.contribution, 0)]);
  return make("div", { class: "example" },
    thumbnail && make("img", { src: thumbnail, alt: why.image }),
    make("div", {},
      make("strong", {}, why.prediction), ` ${percent(why.probability)}${right ? "" : `, but it is ${why.label}`}`,
      make("p", { class: "quiet" }, why.image),
      why.concepts.length ? null : make("p", {}, "No concept is active, so the bias alone decides."),
      bars([...items, ["(bias)", why.bias]], fixed(2))));
}

function drawModel() {
  const { classes, confusions, examples } = data.portrait;
  for (const [id, right] of [["right", true], ["wrong", false]]) {
    const cards = examples.filter((example) => example.right === right).map(drawExample);
    fill(id, ...(cards.length ? cards : ["None."]));
  }
  fill("classes", table(classes.map((c, i) => ({ ...c, name: data.classes[i] })), [
    ["class", (c) => c.name],
    ["images", (c) => c.images],
    ["recall", (c) => c.recall, percent],
    ["main concepts", (c) => c.concepts.map(([i, value]) => `${data.concepts[i]} (${value.toFixed(2)})`).join(" · ")],
  ]));
  fill("confusions", confusions.length ? table(confusions, [
    ["class", ([truth]) => data.classes[truth]],
    ["taken for", ([, guess]) => data.classes[guess]],
    ["images", ([, , count]) => count],
    ["share of the class", ([truth, , count]) => count / classes[truth].images, percent],
  ]) : "No validation image is wrong.");
  const findings = (a) => [
    a.dead && "dead",
    !a.keeps_phrase && `now nearest to “${data.concepts[a.nearest_phrase]}”`,
    a.duplicate_of !== null && `near duplicate of “${data.concepts[a.duplicate_of]}”`,
    a.class_name !== null && `class name (${data.classes[a.class_name]})`,
  ].filter(Boolean).join("; ");
  const detection = [["AUROC before", (a) => a.auroc_before, fixed(3)], ["AUROC after", (a) => a.auroc_after, fixed(3)]];
  fill("audit", table([...data.audits].sort((a, b) => b.firing_rate - a.firing_rate), [
    ["concept", (a) => data.concepts[a.concept]],
    ["fires on", (a) => a.firing_rate, percent],
    ["deviation", (a) => a.deviation, fixed(3)],
    ["text drift", (a) => a.text_drift, fixed(3)],
    ["top images changed", (a) => a.top_images_changed, percent],
    ...(data.audits.some((a) => a.auroc_after !== null) ? detection : []),
    ["findings", findings],
  ]));
}

drawFront();
drawSearch();
drawModel();

// A whole model's prediction for one picture, step by step, as formula.html states it.
const precise = (value) => (value === null ? "" : String(+value.toPrecision(5)).replace("-", "−"));
const hasPresence = Object.keys(overview.widths).length > 0;
const cutColumns = (conceptOf) => [
  ["cut", (row) => overview.cuts[conceptOf(row)], precise],
  ...(hasPresence ? [["width", (row) => overview.widths[conceptOf(row)], precise]] : []),
];

function arithmetic(picture) {
  const steps = make("details", { class: "arithmetic" }, make("summary", {}, "The arithmetic"));
  steps.addEventListener("toggle", () => steps.append(...present(workedOut(picture))), { once: true });
  return steps;
}

function workedOut(picture) {
  const [codes, { logits, chance }] = [new Map(picture.codes), classify(picture)];
  const terms = (label) => picture.codes.filter(([concept]) => weightsOf(concept)[label])
    .map(([concept, code]) => `${fixed(3)(code)} × ${fixed(3)(weightsOf(concept)[label])}`);
  const rest = unpack(picture.rest);
  const sum = (label) => [fixed(3)(overview.bias[label]), ...terms(label), ...(rest[label] ? [fixed(3)(rest[label])] : [])].join(" + ");
  return [
    picture.above_cut.length > 0 && make("div", { class: "scores" }, table(picture.above_cut, [
      ["concept", ([concept]) => data.concepts[concept]],
      ["score", ([, score]) => score, precise],
      ...cutColumns(([concept]) => concept),
      ...(hasPresence ? [["log odds", ([concept, score]) => (score - overview.cuts[concept]) / overview.widths[concept], fixed(3)]] : []),
      ["evidence", ([concept]) => codes.get(concept) ?? 0, fixed(3)],
    ], { pageSize: 25 })),
    make("div", { class: "totals" }, table([...logits.keys()].sort((a, b) => logits[b] - logits[a]), [
      ["class", (label) => data.classes[label]],
      ["bias + evidence × weight", sum],
      ["total", (label) => logits[label], fixed(3)],
      ["probability", chance, percent],
    ], { pageSize: 5 })),
    make("small", {}, "Probabilities are in proportion to e", make("sup", {}, `total / ${+overview.temperature.toPrecision(4)}`), "."),
  ];
}

fill("cut-table", table(Object.keys(overview.cuts), [["concept", (concept) => data.concepts[concept]], ...cutColumns((concept) => concept)]));

// The rules beside their images, the errors, and what corrections gain.
function ruleCard(label) {
  const { images, right, concepts, cases: shown } = overview.classes[label];
  const longest = Math.max(...concepts.map(([, weight]) => weight));
  const example = (image) => {
    const { best, empty, reasons: [{ concept } = {}] } = explain(image);
    const unconfirmed = pages.get(concept)?.doubts.some(({ mark }) => mark === "unconfirmed");
    return tile(image, [
      empty ? make("strong", {}, "no concept: a guess") : mapOf(image, concept) && make("strong", {}, data.concepts[concept], unconfirmed && " (unconfirmed)"),
      best === label ? "✓ right class" : make("span", { class: "wrong" }, `✗\u00a0predicted ${data.classes[best]}`),
      image.held_out ? "" : " (a training image)",
    ], concept);
  };
  return make("div", { class: "card rule" },
    make("div", {},
      make("h3", {}, data.classes[label]),
      make("ul", { class: "bars" }, concepts.map(([concept, weight]) => bar(conceptName(concept, label), weight, longest, { format: weightText, after: crops(concept) }))),
      concepts.length === 0 && quiet("This class has no concept, so it is predicted only when no other class's total is higher."),
      make("small", {}, Math.abs(overview.bias[label]) >= data.least_weight && `Bias ${signed(overview.bias[label])}. `,
        images ? `Validation images predicted correctly: ${count(right)} of ${count(images)}.` : "It has no validation image.")),
    shown.length ? make("div", { class: "strip" }, shown.map((number) => example(cases[number]))) : make("small", {}, "No image of this class is in the report."));
}

const ruleText = (label) => [data.classes[label], ...overview.classes[label].concepts.map(([concept]) => data.concepts[concept])].join("\n");
fill("rule-cards", cards([...data.classes.keys()], 12, ruleText, ruleCard));

const errorText = (image) => [image.name, data.classes[image.label], data.classes[explain(image).best], ...image.codes.map(([concept]) => data.concepts[concept])].join("\n");
const errorCard = (image) => make("div", { class: "card" }, caseView(image));
fill("error-cards", cards(overview.errors.map((number) => cases[number]), 6, errorText, errorCard));
fill("close-calls", overview.close_calls.map((number) => errorCard(cases[number])));
fill("confusions", data.confusions.map(([label, given, times, images]) => bar(
  [make("strong", {}, data.classes[label]), " predicted as ", make("strong", {}, data.classes[given])], times, data.confusions[0][2],
  { format: () => `${count(times)} of ${count(images)}`, look: "against" })));

if (byId("interventions")) atEachWidth("interventions", (width) => {
  const [xs, ys] = ["corrected", "accuracy"].map((key) => data.interventions.map((point) => point[key]));
  const { svg, x, y } = chart({
    width: Math.min(width, 640), height: 260, xs, ys, xLabel: "concepts corrected per image", yLabel: "accuracy",
    xFormat: (value) => (Number.isInteger(value) ? String(value) : ""), yFormat: (share) => (share > 1 ? "" : `${brief(100 * share)}%`),
  });
  svg.append(make("path", { class: "steps", d: `M${xs.map((_, at) => `${x(xs[at])} ${y(ys[at])}`).join("L")}` }),
    ...xs.map((_, at) => make("circle", { class: "point front", cx: x(xs[at]), cy: y(ys[at]), r: 4.5 }, make("title", {}, `${xs[at]} corrected: ${percent(ys[at])}`))));
  fill("interventions", svg);
});

for (const button of document.querySelectorAll("[data-section]")) {
  button.addEventListener("click", () => {
    byId(button.dataset.section).scrollIntoView();
    byId(button.dataset.section).focus({ preventScroll: true });
  });
}

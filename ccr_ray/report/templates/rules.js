// The rules beside their pictures, and the errors.
function ruleCard(label) {
  const { images, right, concepts, pictures: shown } = overview.classes[label];
  const longest = Math.max(...concepts.map(([, weight]) => weight));
  const example = (number) => {
    const [picture, { best, empty }] = [pictures[number], classify(pictures[number])];
    const strongest = contributions(picture, best)[0]?.concept ?? null;
    return tile(number, [
      empty ? make("strong", {}, "no concept: a guess") : mapOf(number, strongest) && make("strong", {}, data.concepts[strongest]),
      best === label ? `✓ ${splitOf(picture)}` : make("span", { class: "wrong" }, `✗\u00a0${splitOf(picture)}: ${data.classes[best]}`),
    ], strongest);
  };
  return make("div", { class: "card rule" },
    make("div", {},
      make("h3", {}, data.classes[label]),
      make("ul", { class: "bars" }, concepts.map(([concept, weight]) => bar(conceptName(concept, label), weight, longest, { format: weightText, after: crops(concept) }))),
      concepts.length === 0 && quiet("No concept counts for this class."),
      make("small", {}, Math.abs(overview.bias[label]) >= data.least_weight && `Bias ${signed(overview.bias[label])}. `,
        images ? `Right on ${count(right)} of ${count(images)} in validation.` : "It has no validation image.")),
    shown.length ? make("div", { class: "strip" }, shown.map(example)) : make("small", {}, "No picture of this class is in the report."));
}

const ruleText = (label) => [data.classes[label], ...overview.classes[label].concepts.map(([concept]) => data.concepts[concept])].join("\n");
fill("rule-cards", cards([...data.classes.keys()], 12, ruleText, ruleCard));

const errorText = (number) => [pictures[number].name, ...[pictures[number].label, classify(pictures[number]).best].map((label) => data.classes[label]),
  ...pictures[number].codes.map(([concept]) => data.concepts[concept])].join("\n");
const errorCard = (number) => make("div", { class: "card" }, explanation(number));
fill("error-cards", cards(overview.errors, 6, errorText, errorCard));
fill("close-calls", overview.close_calls.map(errorCard));
fill("confusions", overview.confusions.map(([truth, guess, times]) => bar(
  [make("strong", {}, data.classes[truth]), " taken for ", make("strong", {}, data.classes[guess])], times, overview.confusions[0][2],
  { format: () => `${count(times)} of ${count(overview.classes[truth].images)}`, look: "against" })));

for (const button of document.querySelectorAll("[data-section]")) {
  button.addEventListener("click", () => {
    byId(button.dataset.section).scrollIntoView();
    byId(button.dataset.section).focus({ preventScroll: true });
  });
}

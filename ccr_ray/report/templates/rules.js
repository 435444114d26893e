// The rules beside their pictures, and the errors.
function ruleCard(label) {
  const { images, right, concepts, pictures: shown } = overview.classes[label];
  const longest = Math.max(...concepts.map(([, weight]) => weight));
  const example = (number) => {
    const { best } = classify(pictures[number]);
    return tile(number, best === label
      ? `✓ ${splitOf(pictures[number])}`
      : make("span", { class: "wrong" }, `✗\u00a0${splitOf(pictures[number])}: ${data.classes[best]}`));
  };
  return make("div", { class: "card rule" },
    make("div", {},
      make("h3", {}, data.classes[label]),
      make("ul", { class: "bars" }, concepts.map(([concept, weight]) => bar(conceptLink(concept), weight, longest))),
      concepts.length === 0 && quiet("No concept counts for this class."),
      make("small", {}, overview.bias[label] !== 0 && `Bias ${signed(overview.bias[label])}. `,
        images ? `Right on ${count(right)} of ${count(images)} in validation.` : "It has no validation image.")),
    shown.length ? make("div", { class: "strip" }, shown.map(example)) : make("small", {}, "No picture of this class is in the report."));
}

const ruleText = (label) => [data.classes[label], ...overview.classes[label].concepts.map(([concept]) => data.concepts[concept])].join("\n");
fill("rule-cards", cards([...data.classes.keys()], 12, ruleText, ruleCard));

const errorCard = (number) => make("div", { class: "card" }, explanation(number));
fill("error-cards", cards(overview.errors, 6, (number) => explanation(number).textContent, errorCard));
fill("close-calls", overview.close_calls.map(errorCard));
fill("confusions", table(overview.confusions, [
  ["class", ([truth]) => data.classes[truth]],
  ["taken for", ([, guess]) => data.classes[guess]],
  ["images", ([, , times]) => times, count],
  ["of the class's", ([truth]) => overview.classes[truth].images, count],
], { pageSize: 8 }));

for (const button of document.querySelectorAll("[data-section]")) {
  button.addEventListener("click", () => {
    byId(button.dataset.section).scrollIntoView();
    byId(button.dataset.section).focus({ preventScroll: true });
  });
}

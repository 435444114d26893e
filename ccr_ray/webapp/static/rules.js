// Each class's rule, with the parts of images in which its concepts were found.
function ruleLine(concept, heaviest) {
  return make("li", { class: concept.leaving ? "leaving" : "" },
    make("button", { class: "concept", click: () => openConcept(concept.key) },
      make("span", { class: "words" },
        make("strong", {}, nameOf(concept.key)), badges(concept.doubts),
        make("span", { class: "weight", style: `width:${(100 * concept.weight) / heaviest}%` }),
        make("small", {}, concept.leaving ? "Retraining will take it out of this rule" : `weight ${fixed(2)(concept.weight)} · found in ${concept.found.map(count).join(" of ")}`)),
      facts.images && make("span", { class: "seen" }, concept.tiles.map((tile) => thumbnail(tile, { side: 160, crop: true })))));
}

function ruleCard({ label, concepts, joining }) {
  return make("article", { class: "card rule-card" }, make("h3", {}, label),
    make("ul", {}, concepts.map((concept) => ruleLine(concept, concepts[0].weight))),
    !concepts.length && warning("This class has no concept. Add one under Concepts."),
    joining.map((key) => quiet(link(nameOf(key), () => openConcept(key)), " will enter this rule when you retrain.")));
}

tabs.rules = () => {
  const filter = make("input", { type: "search", placeholder: "Find a class or concept", "aria-label": "Find a class or concept", input: soon(() => list.restart()) });
  const doubtful = make("input", { type: "checkbox", change: () => list.restart() });
  const list = paged((page) => call("rules", { page, query: filter.value, doubtful: doubtful.checked }), (found) => [
    found.notice && warning(withCode(found.notice)),
    found.warnings.length > 0 && make("details", { class: "callout warn" },
      make("summary", {}, `Training left ${counted(found.warnings.length, "warning")}`), found.warnings.map((words) => make("p", {}, withCode(words)))),
    found.total ? make("div", { class: "cards" }, found.items.map(ruleCard)) : quiet("Nothing matches."),
  ], live);
  return [
    make("div", { class: "ends" }, make("h2", {}, facts.ruleSize ? "The rules" : "Each class's heaviest concepts"),
      button("Start answering", () => startAnswering(), "primary")),
    quiet(facts.ruleSize ? "A rule lists a class's concepts. The model predicts the class whose concepts, among those found in an image, weigh most. " : "This model has no rules: every class weighs every concept. ",
      facts.images ? "The crops show where each concept was found in that class's training images, from the clearest to the faintest. " : "This data has only embeddings, so images appear by name. ",
      "Open a concept to correct it."),
    make("div", { class: "row" }, filter, make("label", { class: "tick" }, doubtful, "Only rules with a doubtful concept")),
    list,
  ];
};

// The concepts in use: a tile and a page for each, and their audit.
const pages = new Map(overview.pages.map((page) => [page.concept, page]));
const { audits } = data;
const [poolValidation, poolTrain] = overview.pool;
const poolWords = poolTrain
  ? `${count(poolValidation + poolTrain)} images (${count(poolValidation)} from validation and ${count(poolTrain)} from train)`
  : `${count(poolValidation)} validation images`;

function conceptLink(concept) {
  return pages.has(concept) ? link(data.concepts[concept], () => openPage(conceptPage(pages.get(concept)))) : data.concepts[concept];
}

function findings(concept) {
  const [nearest, twin, label] = ["nearest_phrase", "duplicate_of", "class_name"].map((column) => audits[column][concept]);
  return [
    audits.dead[concept] && `present in none of ${count(data.validation_images)} validation images`,
    nearest !== concept && `now nearest to “${data.concepts[nearest]}”`,
    twin !== null && `near duplicate of “${data.concepts[twin]}”`,
    label !== null && `only names the class ${data.classes[label]}`,
  ].filter(Boolean).join("; ");
}

function conceptPage({ concept, present: times, cut, classes, strips }) {
  const strip = (heading, shown, refined) => shown?.length > 0 && [
    make("h4", {}, heading),
    make("div", { class: "strip" }, shown.map(([number, score]) => tile(number,
      [make("strong", {}, data.classes[pictures[number].label]), `${score.toFixed(2)} · ${splitOf(pictures[number])}`],
      maps.get(`${number} ${concept} ${refined}`) ?? null))),
  ];
  const edge = cut === null ? "Lowest where it is present" : "Just above its cut";
  const sides = make("div", { class: "cards" },
    make("div", { class: "after" }, make("h3", {}, "As the model uses it"),
      strip("Scores highest", strips.highest, true), strip(edge, strips.at_cut, true)),
    strips.highest_before ? make("div", { class: "before" }, make("h3", {}, "The phrase, before refinement"),
      strip("Scores highest", strips.highest_before, false), strip("At the same rank as the cut", strips.at_cut_before, false)) : null);
  const elsewhere = [...pictures.keys()]
    .flatMap((number) => pictures[number].scores.filter(([active]) => active === concept).map(([, score]) => [number, score]))
    .sort((a, b) => b[1] - a[1]).slice(0, 4);
  const mapped = sides.querySelector("canvas") !== null;
  const budget = `The report has maps of ${new Set(overview.maps.map((map) => map.picture)).size} pictures, for the most used concepts first.`;
  const detection = audits.auroc_after[concept] === null ? "" : ` On ${count(audits.labelled_images[concept])} labelled images its AUROC is ${
    audits.auroc_after[concept].toFixed(3)}, and was ${audits.auroc_before[concept].toFixed(3)} before refinement.`;
  return [
    make("h2", {}, data.concepts[concept]),
    quiet(`Present in ${count(times)} of ${poolWords}${cut === null ? "" : `. Its cut is a score of ${cut.toFixed(2)}`}. `,
      `Refinement moved it ${audits.text_drift[concept].toFixed(3)} from its phrase.`, detection),
    make("p", { class: "relying" }, overview.whole ? "Classes that rely on it: " : "Classes that weigh it most: ",
      classes.length ? classes.map(([label, weight], i) => [i ? ", " : "", make("strong", {}, data.classes[label]), ` (${weight.toFixed(2)})`]).flat() : "none"),
    findings(concept) !== "" && make("p", { class: "callout warn" }, `Audit: ${findings(concept)}.`),
    strips.highest ? sides : [
      quiet("To keep this file small, only the most used concepts have their own pictures."),
      ...(strip("Other pictures in this report where it is present", elsewhere, true) || []),
    ],
    mapped && make("label", { class: "row" },
      make("input", { type: "checkbox", checked: "", change: () => sides.classList.toggle("plain") }), "Show where: the outlined region raised the score most"),
    pictures.some((picture) => picture.thumbnail) && make("small", { class: "budget" }, maps.size ? budget : "There are no maps, since the encoder could not make them."),
  ];
}

const usedBy = (page) => page.classes.slice(0, 3).map(([label]) => data.classes[label]).join(", ");
const conceptText = (page) => [data.concepts[page.concept], usedBy(page), findings(page.concept)].join("\n");

function conceptTile(page) {
  const [number] = page.strips.highest?.[0] ?? [];
  return make("button", { class: "tile", click: () => openPage(conceptPage(page)) },
    Boolean(pictures[number]?.thumbnail) && pictureFrame(pictures[number]),
    make("strong", {}, data.concepts[page.concept]), usedBy(page), make("span", { class: "wrong" }, findings(page.concept)));
}

fill("concept-tiles", cards(overview.pages, 24, conceptText, conceptTile, "tiles"));
const detectionColumns = ["before", "after"].map((when) => [`AUROC ${when}`, (page) => audits[`auroc_${when}`][page.concept], fixed(3)]);
fill("concept-table", table(overview.pages, [
  ["concept", (page) => data.concepts[page.concept]],
  [overview.whole ? "used by" : "weighed most by", usedBy],
  [`images, of ${count(poolValidation + poolTrain)}`, (page) => page.present, count],
  ["drift", (page) => audits.text_drift[page.concept], fixed(3)],
  ...(audits.auroc_after.some((value) => value !== null) ? detectionColumns : []),
  ...(overview.pages.some((page) => findings(page.concept)) ? [["findings", (page) => findings(page.concept)]] : []),
], { open: (page) => openPage(conceptPage(page)) }));

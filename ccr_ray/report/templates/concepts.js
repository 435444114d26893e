// The concepts in use: a tile and a page for each, and their audit.
const pages = new Map(overview.pages.map((page) => [page.concept, page]));
const { audits } = data;
const [poolValidation, poolTrain] = overview.pool;
const poolWords = poolTrain
  ? `${count(poolValidation + poolTrain)} images (${count(poolValidation)} from validation and ${count(poolTrain)} from train)`
  : `${count(poolValidation)} validation images`;

const patternOf = (concept) => pages.get(concept)?.pattern ?? null;
const sourceOf = (concept) => SOURCES[patternOf(concept)?.source ?? "phrase"];
const weightText = (weight) => (Math.abs(weight) < data.least_weight ? weight.toPrecision(1) : fixed(2)(weight));
const quoted = (phrases) => phrases.map((phrase) => `“${phrase}”`).join(", ");

// What a reader should know wherever a concept is named. A phrase is the usual source. It may
// restate the class `label`, and still explain another.
function badges(concept, label = null) {
  const badge = (words, title, look = "") => [" ", make("span", { class: `badge ${look}`, title }, words)];
  const [pattern, restated] = [patternOf(concept), audits.restates[concept]];
  return [
    pattern && badge(sourceOf(concept), "It started from pictures, and not from a phrase."),
    Boolean(pattern?.everywhere) && badge("everywhere", "It fills its pictures, as a texture or the lighting does."),
    restated !== null && restated === label && badge("restates the class", `It names ${data.classes[restated]}, and so does not explain that class.`, "warn"),
  ];
}

function conceptName(concept, label) {
  const name = data.concepts[concept];
  return [pages.has(concept) ? link(name, () => openPage(conceptPage(pages.get(concept)))) : name, badges(concept, label)];
}

function crops(concept, words, most = 4) {
  const shown = patternOf(concept)?.crops.slice(0, most) ?? [];
  return shown.length > 0 && make("div", { class: "crops" }, words && make("small", {}, words), shown.map(({ jpeg }) =>
    make("img", { class: "crop", src: `data:image/jpeg;base64,${jpeg}`, alt: `A typical crop of ${data.concepts[concept]}` })));
}

function findings(concept) {
  const [nearest, twin, label] = ["nearest_phrase", "duplicate_of", "restates"].map((column) => audits[column][concept]);
  return [
    audits.dead[concept] && `present in none of ${count(data.validation_images)} validation images`,
    nearest !== concept && `now nearest to “${data.concepts[nearest]}”`,
    twin !== null && `near duplicate of “${data.concepts[twin]}”`,
    label !== null && `restates the class ${data.classes[label]}`,
  ].filter(Boolean).join("; ");
}

function patternSection(concept, { source, named, everywhere, similar_phrases: similar }) {
  const words = [
    source === "discovered" ? "It was discovered among the training pictures." : "It was made from example pictures.",
    everywhere && "It fills its pictures, as a texture or the lighting does, so its outline marks no one thing.",
    similar.length > 0 && `Phrases that also detect it: ${quoted(similar)}.`,
    source === "discovered" && !named && "Name it with ccr edit --rename, or in ccr review.",
  ];
  return make("div", { class: "pattern" }, make("p", {}, words.filter(Boolean).join(" ")), crops(concept, null, Infinity));
}

function conceptPage({ concept, present: times, pattern, classes, strips }) {
  const caption = (picture, score, refined) => {
    const presence = refined ? presenceOf(picture, concept) : null;
    const lines = [presence !== null && `${likely(presence)} present`, `score ${score.toPrecision(3)}`, splitOf(picture)];
    return [make("strong", {}, data.classes[picture.label]), lines.filter(Boolean).map((line) => make("div", {}, line))];
  };
  const strip = (heading, shown, refined) => shown?.length > 0 && [
    make("h4", {}, heading),
    make("div", { class: "strip" }, shown.map(([number, score]) => tile(number, caption(pictures[number], score, refined), concept, refined))),
  ];
  const cut = overview.cuts[concept] ?? null;
  const edge = cut === null ? "Lowest where it is present" : "Just above its cut";
  const columns = make("div", { class: strips.highest_before ? "cards" : "" },
    make("div", { class: "after" }, make("h3", {}, "As the model uses it"),
      strip("Scores highest", strips.highest, true), strip(edge, strips.at_cut, true)),
    strips.highest_before ? make("div", { class: "before" }, make("h3", {}, pattern ? "Before refinement" : "The phrase, before refinement"),
      strip("Scores highest", strips.highest_before, false), strip("At the same rank as the cut", strips.at_cut_before, false)) : null);
  const elsewhere = [...pictures.keys()]
    .flatMap((number) => (overview.whole ? pictures[number].above_cut : pictures[number].codes)
      .filter(([active]) => active === concept).map(([, score]) => [number, score]))
    .sort((a, b) => b[1] - a[1]).slice(0, 4);
  const detection = audits.auroc_after[concept] === null ? "" : ` On ${count(audits.labelled_images[concept])} labelled images its AUROC is ${
    fixed(3)(audits.auroc_after[concept])}, and was ${fixed(3)(audits.auroc_before[concept])} before refinement.`;
  return [
    make("h2", {}, data.concepts[concept], badges(concept)),
    quiet(`Present in ${count(times)} of ${poolWords}${cut === null ? "" : `. Its cut is a score of ${cut.toPrecision(3)}`}. `,
      `Refinement moved it ${fixed(3)(audits.text_drift[concept])} from ${pattern ? "where it started" : "its phrase"}.`, detection),
    make("p", { class: "relying" }, overview.whole ? "Classes that rely on it: " : "Classes that weigh it most: ",
      classes.length ? classes.map(([label, weight], i) => [i ? ", " : "", make("strong", {}, data.classes[label]), ` (${weightText(weight)})`]) : "none"),
    pattern && patternSection(concept, pattern),
    findings(concept) !== "" && make("p", { class: "callout warn" }, `Audit: ${findings(concept)}.`),
    strips.highest ? columns : [
      quiet("To keep this file small, only the most used concepts have their own pictures."),
      strip("Other pictures in this report where it is present", elsewhere, true),
    ],
    columns.querySelector(".highlight") && make("label", { class: "row" },
      make("input", { type: "checkbox", checked: "", change: () => columns.classList.toggle("plain") }),
      data.takes_regions ? "Outline the regions that make its score" : "Outline the regions that are most like it"),
  ];
}

const usedBy = (page) => page.classes.slice(0, 3).map(([label]) => data.classes[label]).join(", ");
const conceptText = (page) => [data.concepts[page.concept], sourceOf(page.concept), usedBy(page), findings(page.concept)].join("\n");

function conceptTile(page) {
  const [number] = page.strips.highest?.[0] ?? [];
  return make("button", { class: "tile", click: () => openPage(conceptPage(page)) },
    Boolean(pictures[number]?.thumbnail) && frame(pictures[number].thumbnail, pictures[number].name, mapOf(number, page.concept)),
    make("strong", {}, data.concepts[page.concept], badges(page.concept)), usedBy(page), make("span", { class: "wrong" }, findings(page.concept)));
}

fill("concept-tiles", cards(overview.pages, 24, conceptText, conceptTile, "tiles"));
const detectionColumns = ["before", "after"].map((when) => [`AUROC ${when}`, (page) => audits[`auroc_${when}`][page.concept], fixed(3)]);
fill("concept-table", table(overview.pages, [
  ["concept", (page) => data.concepts[page.concept]],
  ["source", (page) => sourceOf(page.concept)],
  [overview.whole ? "used by" : "weighed most by", usedBy],
  [`images, of ${count(poolValidation + poolTrain)}`, (page) => page.present, count],
  ["drift", (page) => audits.text_drift[page.concept], fixed(3)],
  ...(audits.auroc_after.some((value) => value !== null) ? detectionColumns : []),
  ...(overview.pages.some((page) => findings(page.concept)) ? [["findings", (page) => findings(page.concept)]] : []),
], { open: (page) => openPage(conceptPage(page)) }));

// The concepts in use: a tile and a page for each, and a table of all.
const pages = new Map(overview.pages.map((page) => [page.concept, page]));
const [poolValidation, poolTrain] = overview.pool;
const poolWords = `${count(poolValidation + poolTrain)} ${poolTrain ? "validation and training" : "validation"} images`;
const sourceOf = (page) => SOURCES[page.pattern?.source ?? "phrase"];
const weightText = (weight) => (Math.abs(weight) < data.least_weight ? weight.toPrecision(1) : fixed(2)(weight));

// What a reader should know wherever a concept is named. One that restates a class may still
// explain another, so beside the class `label` it is marked only if it restates that one.
function badges(page, label = page.restates) {
  const badge = (words, title, look = "") => [" ", make("span", { class: `badge ${look}`, title }, words)];
  return [
    page.doubts.filter(({ mark }) => mark !== "restates the class" || label === page.restates).map(({ mark, why }) => badge(mark, why, "warn")),
    page.pattern && badge(sourceOf(page), "It started from images, and not from a phrase."),
    Boolean(page.pattern?.everywhere) && badge("everywhere", "It fills its images, as a texture or the lighting does."),
  ];
}

function conceptName(concept, label) {
  const [name, page] = [data.concepts[concept], pages.get(concept)];
  return page ? [link(name, () => openPage(conceptPage(page))), badges(page, label)] : name;
}

function crops(concept, words, most = 4) {
  const shown = pages.get(concept)?.pattern?.crops.slice(0, most) ?? [];
  return shown.length > 0 && make("div", { class: "crops" }, words && make("small", {}, words), shown.map(({ jpeg }) =>
    make("img", { class: "crop", src: `data:image/jpeg;base64,${jpeg}`, alt: `A typical crop of ${data.concepts[concept]}` })));
}

function patternSection(concept, { source, named, everywhere, similar_phrases: similar }) {
  const words = [
    source === "discovered" ? "It was discovered among the training images." : "It was made from example images.",
    everywhere && "It fills its images, as a texture or the lighting does, so its outline marks no one thing.",
    similar.length > 0 && `Phrases that also detect it: ${similar.map((phrase) => `“${phrase}”`).join(", ")}.`,
    source === "discovered" && !named && "Name it with ccr edit --rename, or in ccr review.",
  ];
  return make("div", { class: "pattern" }, make("p", {}, words.filter(Boolean).join(" ")), crops(concept, null, Infinity));
}

function conceptPage(page) {
  const { concept, pattern, classes, strips, aurocs: [before, after, labelled] } = page;
  const caption = (image, score, refined) => {
    const presence = refined ? image.codes.find(([own]) => own === concept)?.[2] : null;
    const lines = [presence && `${likely(presence)} likely`, `score ${score.toPrecision(3)}`, splitOf(image)];
    return [make("strong", {}, data.classes[image.label]), lines.filter(Boolean).map((line) => make("div", {}, line))];
  };
  const strip = (heading, shown, refined) => shown?.length > 0 && [
    make("h4", {}, heading),
    make("div", { class: "strip" }, shown.map(([number, score]) => tile(cases[number], caption(cases[number], score, refined), concept, refined))),
  ];
  const cut = overview.cuts[concept] ?? null;
  const columns = make("div", { class: strips.highest_before ? "cards" : "" },
    make("div", { class: "after" }, make("h3", {}, "As the model uses it"),
      strip("Highest scores", strips.highest, true), strip("Lowest scores at which it is found", strips.at_cut, true)),
    strips.highest_before ? make("div", { class: "before" }, make("h3", {}, pattern ? "Before training" : "The phrase alone, before training"),
      strip("Highest scores", strips.highest_before, false), strip("Lowest scores, if it were found in as many images", strips.at_cut_before, false)) : null);
  const elsewhere = cases.flatMap((image, number) => (overview.whole ? image.above_cut : image.codes)
    .filter(([active]) => active === concept).map(([, score]) => [number, score])).sort((a, b) => b[1] - a[1]).slice(0, 4);
  return [
    make("h2", {}, data.concepts[concept], badges(page)),
    page.doubts.length > 0 && make("p", { class: "callout warn" }, page.doubts.map(({ why }) => why).join(" ")),
    quiet(`It is found in ${count(page.present)} of ${poolWords}. `, cut !== null && `Its cut is a score of ${cut.toPrecision(3)}. `,
      `Its drift, or how far training moved it, is ${fixed(3)(page.drift)} on a scale of 0 to 2. `,
      after !== null && `On ${count(labelled)} labelled validation images its AUROC is ${fixed(3)(after)} (0.5 is chance, and 1 is perfect), and it was ${fixed(3)(before)} before training.`),
    make("p", { class: "relying" }, overview.whole ? "Classes that rely on it: " : "Classes that weigh it most: ",
      classes.length ? classes.map(([label, weight], i) => [i ? ", " : "", make("strong", {}, data.classes[label]), ` (${weightText(weight)})`]) : "none"),
    pattern && patternSection(concept, pattern),
    strips.highest ? columns : [
      quiet("To keep this file small, only the most used concepts have their own images."),
      strip("Other images in this report where it is found", elsewhere, true),
    ],
    columns.querySelector(".highlight") && make("label", { class: "row" },
      make("input", { type: "checkbox", checked: "", change: () => columns.classList.toggle("plain") }),
      data.takes_regions ? "Outline the regions that give it its score" : "Outline the regions that are most like it"),
  ];
}

const usedBy = (page) => page.classes.slice(0, 3).map(([label]) => data.classes[label]).join(", ");
const marksOf = (page) => page.doubts.map(({ mark }) => mark).join("; ");
const conceptText = (page) => [data.concepts[page.concept], sourceOf(page), usedBy(page), marksOf(page)].join("\n");

function conceptTile(page) {
  const image = cases[page.strips.highest?.[0][0]];
  return make("button", { class: "tile", click: () => openPage(conceptPage(page)) },
    image?.thumbnail && frame(image.thumbnail, image.name, mapOf(image, page.concept)),
    make("strong", {}, data.concepts[page.concept], badges(page)), usedBy(page));
}

fill("concept-tiles", cards(overview.pages, 24, conceptText, conceptTile, "tiles"));
fill("concept-table", table(overview.pages, [
  ["concept", (page) => data.concepts[page.concept]],
  ["source", sourceOf],
  [overview.whole ? "used by" : "weighed most by", usedBy],
  [`found in, of ${count(poolValidation + poolTrain)} images`, (page) => page.present, count],
  ["drift", (page) => page.drift, fixed(3)],
  ...["before", "after"].map((when, at) => [`AUROC ${when} training`, (page) => page.aurocs[at], fixed(3)]),
  ["suspect", (page) => marksOf(page) || null],
].filter(([, value]) => overview.pages.some((page) => value(page) !== null)), { open: (page) => openPage(conceptPage(page)) }));

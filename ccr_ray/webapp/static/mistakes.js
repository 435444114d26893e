// The confusion matrix, the images in its cells, and the reasons for each prediction.
function explanation(why, source, tile = null, keys = []) {
  const maps = new Map(why.highlights);
  const [shown, asked] = [make("div"), make("div")];
  const choosers = new Map();
  const choose = (key) => {
    put(shown, frame(source, tile?.image ?? "The dropped image", maps.get(key)));
    choosers.forEach((node, other) => node.setAttribute("aria-pressed", other === key));
    put(asked, key !== undefined && [tile && question({ ...tile, concept: key }, make("p", {}, `Does this image show ${quoted(key)}?`)),
      tile?.validation && make("small", {}, "This is a validation image, so your answer measures the model and does not teach it."),
      quiet(link(`Open ${quoted(key)}`, () => openConcept(key)))]);
    if (tile) setTimeout(() => sync("state").catch(() => {}));
  };
  const chooser = (key) => choosers.set(key, link(marked(key), () => choose(key))).get(key);
  const [weighed, unused] = [true, false].map((counts) => why.concepts.filter((part) => (part.role !== "unused") === counts));
  const longest = Math.max(...weighed.map((part) => Math.abs(part.contribution)));
  const line = (title, listed) => listed.length > 0 && [make("h4", {}, title), make("div", { class: "row" }, listed.map(chooser))];
  const wrong = tile && tile.label !== why.prediction;
  const other = make("select", { "aria-label": "Another concept", change: () => choose(keys[other.selectedIndex - 1]) },
    ["Answer about another concept…", ...keys.map(nameOf)].map((name) => make("option", {}, name)));
  const node = make("div", { class: "case explained" }, shown, make("div", {},
    make("p", { class: "answer" }, make("strong", { class: wrong ? "wrong" : "" }, why.prediction), ` ${likely(why.probability)}`, wrong && `, but its class is ${tile.label}`),
    why.cautions.map((words) => warning(words)),
    weighed.length > 0 && [make("h4", {}, "What each concept adds"),
      make("ul", { class: "bars" }, weighed.map((part) => bar([chooser(part.name), part.role === "absent" && " (absent)"], part.contribution, longest, { format: signed })))],
    line("Also found", unused.map(({ name }) => name)), line(`In the rule for ${tile?.label}, but not found`, why.missed),
    tile && make("div", { class: "row" }, other, link("Add a new concept", () => showTab("concepts"))), asked));
  choose([...choosers.keys()][0]);
  return node;
}

function openCase(position) {
  openPage(later(async () => {
    const [why, concepts] = await Promise.all([call("case", { position }), call("concepts")]);
    const keys = concepts.map(({ key }) => key).sort((a, b) => nameOf(a).localeCompare(nameOf(b)));
    return [make("h2", {}, why.tile.image), explanation(why, facts.images && imageUrl(why.tile, { side: 900 }), why.tile, keys),
      why.heldOut && why.heldOut !== why.prediction && quiet(`The model was trained on this image. In cross-validation, a model trained without it predicted ${why.heldOut}.`)];
  }));
}

const caseTile = (tile, ...words) => make("button", { class: "tile", click: () => openCase(tile.position) }, thumbnail(tile, { side: 320 }), words);
let training = false; // whether the matrix is of the training images, and not of held-out ones

function openCell(label, prediction) {
  openPage([make("h2", {}, label === prediction ? `${label}, predicted correctly` : `${label}, predicted as ${prediction}`),
    quiet("Under each image are the model's reasons."),
    paged((page) => call("cases", { label, prediction, page, training }), ({ items }) => make("div", { class: "tiles roomy" },
      items.map((one) => caseTile(one.tile, one.reasons.length ? one.reasons.map((key) => make("strong", {}, marked(key))) : "no reason",
        one.prediction !== prediction && make("span", {}, `The model, which was trained on it, predicts ${one.prediction}.`)))))]);
}

function matrix({ classes, matrix: counts, pairs }) {
  const most = pairs[0]?.[2] ?? 1;
  const cell = (label, prediction, number) => make("td", {}, number > 0 && make("button", {
    class: label === prediction ? "right" : "mistaken", style: `--share:${15 + (55 * number) / most}%`,
    title: `${label}, predicted as ${prediction}: ${number}`, click: () => openCell(label, prediction),
  }, count(number)));
  return make("div", { class: "matrix card", style: `--cell:${classes.length > 10 ? 26 : 40}px` }, make("table", {},
    make("thead", {}, make("tr", {}, make("td", { class: "quiet" }, "Rows: the class. Columns: the prediction."), classes.map((name) => make("th", { scope: "col", title: name }, make("span", {}, name))))),
    make("tbody", {}, classes.map((label, row) => make("tr", {}, make("th", { scope: "row", title: label }, label), classes.map((given, at) => cell(label, given, counts[row][at])))))));
}

function explainFile(file) {
  if (file) openPage([make("h2", {}, file.name), later(async () => {
    const why = await call("explain", file);
    return explanation(why, why.source);
  })]);
}

tabs.mistakes = () => [
  make("h2", {}, "Mistakes"),
  make("label", { class: "tick" }, Object.assign(make("input", { type: "checkbox", change: () => { training = !training; showTab("mistakes"); } }), { checked: training }),
    "Show the training images, where your answers teach the model"),
  live(async () => {
    const found = await call("mistakes", { training });
    if (!found) return quiet("The model is being measured. Its mistakes will appear here.");
    return [
      quiet(`${count(found.wrong)} of ${count(found.images)} predictions are wrong. `,
        training ? "The model was trained on these images." : found.folds ? `These are for the validation images, and for the training images by ${found.folds}-fold cross-validation.` : "These are for validation images.",
        found.classes.length < facts.classes.length && ` The matrix has the ${found.classes.length} classes that are confused most.`, " Open a cell to see its images."),
      make("div", { class: "confusions" }, matrix(found), found.pairs.length > 0 && make("div", { class: "card" },
        table(found.pairs, [["Confusion", ([label, given]) => `${label}, predicted as ${given}`], ["Images", (pair) => pair[2], count]], { open: ([label, given]) => openCell(label, given) }))),
    ];
  }),
  make("label", { class: "dropzone" }, "Drop any image on this page to have it explained, or choose one: ",
    make("input", { type: "file", change: ({ target }) => { explainFile(target.files[0]); target.value = ""; } })),
];

addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (event.dataTransfer.files.length) event.preventDefault();
  explainFile(event.dataTransfer.files[0]);
});

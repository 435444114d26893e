// The confusion matrix, the pictures in its cells, and why the model answered as it did.
function explanation(why, source, tile = null) {
  const maps = new Map(why.highlights);
  const shown = make("div");
  const asked = make("div");
  const choosers = new Map();
  const choose = (key) => {
    put(shown, frame(source, tile?.image ?? "The dropped picture", maps.get(key)));
    choosers.forEach((node, other) => node.setAttribute("aria-pressed", other === key));
    put(asked, key !== undefined && [tile && question({ ...tile, concept: key }, make("p", {}, `Does this picture show ${quoted(key)}?`)),
      tile?.kept_aside ? make("small", {}, "This is a validation picture, so the answer is kept aside and does not teach.") : null,
      quiet(link(`Open ${quoted(key)}`, () => openConcept(key)))]);
    if (tile) setTimeout(() => sync("state").catch(() => {}));
  };
  const chooser = (key) => choosers.set(key, link(nameOf(key), () => choose(key))).get(key);
  const reasons = why.concepts.filter((part) => part.contribution);
  const others = why.concepts.filter((part) => !part.contribution).map(({ name }) => name);
  const longest = Math.max(...reasons.map((part) => Math.abs(part.contribution)));
  const line = (title, keys) => keys.length > 0 && [make("h4", {}, title), make("div", { class: "row" }, keys.map(chooser))];
  const node = make("div", { class: "case explained" }, shown, make("div", {},
    make("p", { class: "answer" }, make("strong", { class: tile && tile.label !== why.prediction ? "wrong" : "" }, why.prediction), ` ${likely(why.probability)}`,
      tile && tile.label !== why.prediction ? `, but it is ${tile.label}` : null),
    why.unfamiliar && warning("This picture is unlike the training pictures, so do not trust the answer."),
    why.biasDecides && warning("No concept decided this."),
    reasons.length > 0 && [make("h4", {}, "Because it shows"),
      make("ul", { class: "bars" }, reasons.map((part) => bar(chooser(part.name), part.contribution, longest, { format: signed })))],
    line("Also found", others), line(`Not found, of the rule for ${tile?.label}`, why.missed), asked));
  choose([...choosers.keys()][0]);
  return node;
}

function openCase(position) {
  openPage(later(async () => {
    const why = await call("case", { position });
    return [make("h2", {}, why.tile.image), explanation(why, facts.pictures && pictureUrl(why.tile, { side: 900, plain: true }), why.tile),
      why.byFold && quiet("The model learnt from this picture, so this is the answer of the same model trained without it. Its rules may differ a little.")];
  }));
}

const caseTile = (tile, ...words) => make("button", { class: "tile", click: () => openCase(tile.position) }, picture(tile, { side: 320 }), words);

function openCell(label, prediction) {
  openPage([make("h2", {}, label === prediction ? `${label}, answered rightly` : `${label}, taken for ${prediction}`),
    paged((page) => call("cases", { label, prediction, page }), ({ cases }) => make("div", { class: "tiles roomy" },
      cases.map(({ tile, reasons }) => caseTile(tile, make("strong", {}, reasons.map(nameOf).join(", ") || "no concept")))))]);
}

function matrix({ classes, matrix: counts, pairs }) {
  const most = pairs[0]?.[2] ?? 1;
  const cell = (label, prediction, number) => make("td", {}, number > 0 && make("button", {
    class: label === prediction ? "right" : "mistaken", style: `--share:${15 + (55 * number) / most}%`,
    title: `${label}, answered ${prediction}: ${number}`, click: () => openCell(label, prediction),
  }, count(number)));
  return make("div", { class: "matrix card", style: `--cell:${classes.length > 10 ? 26 : 40}px` }, make("table", {},
    make("thead", {}, make("tr", {}, make("td", { class: "quiet" }, "Rows: the truth. Columns: the answer."), classes.map((name) => make("th", { scope: "col", title: name }, make("span", {}, name))))),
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
  live(async () => {
    const found = await call("mistakes");
    if (!found) return quiet("The model is being measured. Its mistakes will appear here.");
    return [
      quiet(`It is wrong on ${count(found.wrong)} of ${count(found.images)} pictures`,
        found.folds ? `: those of validation, and the training pictures in ${found.folds} folds, each answered by a model that did not learn from it.` : " of validation.",
        found.classes.length < facts.classes.length && ` The matrix has the ${found.classes.length} classes that it confuses most.`, " Open a cell to see its pictures."),
      make("div", { class: "confusions" }, matrix(found), found.pairs.length > 0 && make("div", { class: "card" },
        table(found.pairs, [["Confusion", ([label, given]) => `${label}, taken for ${given}`], ["Pictures", (pair) => pair[2], count]], { open: ([label, given]) => openCell(label, given) }))),
    ];
  }),
  make("label", { class: "dropzone" }, "Drop any picture on this page to have it explained, or choose one: ",
    make("input", { type: "file", change: ({ target }) => { explainFile(target.files[0]); target.value = ""; } })),
];

addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (event.dataTransfer.files.length) event.preventDefault();
  explainFile(event.dataTransfer.files[0]);
});

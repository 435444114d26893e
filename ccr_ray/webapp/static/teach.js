// New concepts, from a phrase or from boxes drawn on images, and the list of all of them.
const finds = (found) => [foundIn(found), make("div", { class: "strip finds" }, found.tiles.map((tile) =>
  make("div", { class: "tile" }, thumbnail(tile), tile.label)))];

async function addConcept(name, boxes = []) {
  const taken = await act({ do: "add", concept: name }, { boxes });
  if (taken) openConcept(undoable.at(-1)[1].concept);
  return taken;
}

function byPhrase() {
  call("preview", { phrase: "a shadow" }).catch(() => {}); // The encoder loads while the person thinks.
  const phrase = make("input", { type: "search", maxlength: 300, placeholder: "a thing that can be seen, such as a brick wall", "aria-label": "A phrase", input: soon(() => found.again(), 350) });
  const found = later(async () => {
    if (!phrase.value.trim()) return null;
    const tried = await call("preview", { phrase: phrase.value });
    return [tried.warnings.map((words) => warning(words)), finds(tried)];
  });
  return make("div", { class: "card" }, make("h3", {}, "From a phrase"), quiet("Type it, and see what it finds."),
    make("form", { class: "row wide", submit: (event) => { event.preventDefault(); addConcept(phrase.value); } },
      phrase, make("button", { class: "button primary" }, "Add this concept")),
    found);
}

// An image on which a box is dragged. Enter takes the whole image, for those without a pointer.
function drawable(tile, done) {
  const [image, outline] = [make("img", { src: imageUrl(tile, { side: 900 }), alt: tile.image, draggable: false }), make("span", { class: "box", hidden: "" })];
  const node = make("div", { class: "drawable", tabindex: 0, role: "button", "aria-label": "Drag a box, or press Enter for the whole image" }, image, outline);
  const point = (event) => {
    const { left, top, width, height } = image.getBoundingClientRect();
    return [(event.clientX - left) / width, (event.clientY - top) / height].map((share) => Math.min(Math.max(share, 0), 1));
  };
  const boxTo = (event) => [Math.min, Math.max].flatMap((pick) => point(event).map((share, axis) => pick(share, start[axis])));
  let start = null;
  node.addEventListener("pointerdown", (event) => { start = point(event); node.setPointerCapture(event.pointerId); });
  node.addEventListener("pointermove", (event) => start && placeBox(outline, boxTo(event)));
  node.addEventListener("pointercancel", () => { [start, outline.hidden] = [null, true]; });
  node.addEventListener("pointerup", (event) => {
    const box = start && boxTo(event);
    [start, outline.hidden] = [null, true];
    if (box && box[2] - box[0] > 0.02 && box[3] - box[1] > 0.02) done(box);
  });
  node.addEventListener("keydown", (event) => event.key === "Enter" && done([0, 0, 1, 1]));
  return node;
}

function placeBox(node, [left, top, right, bottom]) {
  node.hidden = false;
  node.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
  return node;
}

const boxes = []; // outlasts a change of tab

function byExample() {
  const draw = (tile) => openPage([make("h2", {}, "Drag a box around it"), drawable(tile, (box) => {
    boxes.push({ position: tile.position, box });
    closePages();
    drawn.again();
  })]);
  const label = make("select", { "aria-label": "The class to look through", change: () => gallery.restart() },
    facts.classes.map((name) => make("option", {}, name)));
  const gallery = paged((page) => call("browse", { label: facts.classes[label.selectedIndex], page }), ({ items }) =>
    make("div", { class: "tiles gallery" }, items.map((tile) => make("button", { class: "tile", click: () => draw(tile) }, thumbnail(tile, { side: 240 })))));
  const name = make("input", { type: "text", maxlength: 300, placeholder: "What is it called?", "aria-label": "The new concept's name" });
  const add = async (event) => {
    event.preventDefault();
    if (!(await addConcept(name.value, boxes))) return;
    [boxes.length, name.value] = [0, ""];
    drawn.again();
  };
  const drawn = later(() => boxes.length > 0 && [
    make("div", { class: "row" }, boxes.map((one, at) => make("div", { class: "example" },
      make("span", { class: "drawn" }, make("img", { src: imageUrl(one, { side: 240 }), alt: "An example" }), placeBox(make("span", { class: "box" }), one.box)),
      link("Discard", () => { boxes.splice(at, 1); drawn.again(); })))),
    make("form", { class: "row wide", submit: add }, name, make("button", { class: "button primary" }, "Add this concept")),
    later(async () => finds(await call("preview", { boxes }))),
  ]);
  return make("div", { class: "card", id: "by-example" }, make("h3", {}, "From examples"),
    quiet("If no phrase finds it, open an image and drag a box around the thing. Give several, from different images."),
    drawn, make("div", { class: "row" }, "Images of", label), gallery);
}

tabs.concepts = () => [
  make("h2", {}, "Add a concept"),
  make("div", { class: "stack" }, byPhrase(), facts.images && byExample()),
  make("h2", {}, "All concepts"),
  live(async () => table(await call("concepts"), [
    ["Concept", ({ key }) => nameOf(key)], ["Source", ({ source }) => SOURCES[source]],
    ["Classes that use it", ({ classes }) => classes, count], ["Answers", ({ answers }) => answers, count],
  ], { pageSize: 15, open: ({ key }) => openConcept(key) })),
];

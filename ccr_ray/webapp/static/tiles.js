// Pictures, and the question that can be asked of each: does it show the concept?
const ANSWERS = [[true, "yes", "Yes"], [false, "no", "No"], [null, "skip", "Skip"]];

function pictureUrl({ position, regions = [] }, { side = 448, crop = false, plain = false } = {}) {
  const marks = plain ? [] : crop ? regions.slice(0, 1).map((r) => `crop=${r}`) : regions.map((r) => `outline=${r}`);
  return [`picture/${position}?${token}`, `side=${side}`, ...marks].join("&");
}

function picture(tile, options = {}) {
  if (!facts.pictures) return frame(null, tile.image);
  return make("span", { class: "frame" }, make("img", { src: pictureUrl(tile, options), alt: tile.image, draggable: false }));
}

const badges = (doubts) => doubts.map(([mark, why]) => make("span", { class: "badge warn", title: why }, mark));
const typical = ({ crops }) => crops.length > 0 && make("span", { class: "typical" },
  crops.slice(0, 6).map((jpeg) => make("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: "A typical part" })));

// Yes, No and Skip for one tile. It shows an answer once the server says that it has it.
function question(tile, ...above) {
  const buttons = ANSWERS.map(([value, look, words]) =>
    make("button", { class: look, tabindex: -1, "aria-pressed": false, click: () => node.answer(value) }, words));
  const node = make("div", { class: "question", tabindex: 0, role: "group", "aria-label": `Does ${tile.image} show ${nameOf(tile.concept)}?` },
    above, make("div", { class: "answers" }, buttons));
  node.tile = tile;
  node.showAnswer = (answer) => {
    node.dataset.answer = ANSWERS.find(([value]) => value === answer)?.[1] ?? "";
    buttons.forEach((one, at) => one.setAttribute("aria-pressed", ANSWERS[at][0] === answer));
  };
  node.answer = async (value) => {
    node.setAttribute("aria-busy", true);
    node.dispatchEvent(new Event("answering", { bubbles: true }));
    const taken = await act({ do: "answer", concept: tile.concept, present: value }, { position: tile.position });
    node.removeAttribute("aria-busy");
    if (!taken) node.focus();
  };
  return node;
}

const isOpen = (node) => !node.dataset.answer && !node.hasAttribute("aria-busy");

// The class is not shown, so that it cannot lead the answer.
function questionGrid(tiles, heading = () => null) {
  const enlarge = (tile) => openPage([make("h2", {}, nameOf(tile.concept)), make("div", { class: "large" }, question(tile, picture(tile, { side: 1100 }))), quiet(tile.image)]);
  const nodes = tiles.map((tile) => question(tile, heading(tile),
    make("button", { class: "enlarge", tabindex: -1, title: "Enlarge", click: () => enlarge(tile) }, picture(tile))));
  const grid = make("div", { class: "questions" }, nodes);
  grid.addEventListener("answering", ({ target }) => {
    const at = nodes.indexOf(target);
    const next = [...nodes.slice(at + 1), ...nodes.slice(0, at)].find(isOpen) ?? target;
    next.focus({ preventScroll: true });
    next.scrollIntoView({ block: "nearest" });
  });
  if (tiles.length) setTimeout(() => sync("state").catch(() => {})); // for the answers that they have
  return grid;
}

const KEYS = { y: true, 1: true, n: false, 0: false, 2: false, s: null, 3: null };

addEventListener("keydown", (event) => {
  if (event.target.closest("input, select, textarea") || event.altKey) return;
  const key = event.key.toLowerCase();
  const commanded = event.ctrlKey || event.metaKey;
  // The button is disabled until the first answer is confirmed, and a quick hand is there before.
  const undoable = !byId("undo").disabled || document.querySelector(".question[aria-busy]");
  if (commanded ? key === "z" : key === "u") return event.repeat || (undoable && undo());
  if (commanded) return;
  const all = [...(byId("page").open ? byId("page") : byId("view")).querySelectorAll(".question")];
  const current = event.target.closest(".question");
  if (Object.hasOwn(KEYS, key) && !event.repeat) (current ?? all.find(isOpen))?.answer(KEYS[key]);
  if (!current) return;
  const across = all.filter((node) => node.offsetTop === current.offsetTop).length;
  const step = { arrowleft: -1, arrowright: 1, arrowup: -across, arrowdown: across }[key];
  if (step) all[all.indexOf(current) + step]?.focus();
  if (key === "enter") current.querySelector(".enlarge")?.click();
  if (step || key === "enter") event.preventDefault();
});

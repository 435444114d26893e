// Images, and the question that can be asked of each: does it show the concept?
const ANSWERS = [[true, "yes", "Yes"], [false, "no", "No"], [null, "skip", "Skip"]];

function imageUrl({ position, regions = [] }, { side = 448, crop = false } = {}) {
  return [`image/${position}?${token}`, `side=${side}`, ...regions.map((region) => `region=${region}`), ...(crop ? ["crop"] : [])].join("&");
}

const thumbnail = (tile, options) => frame(facts.images && imageUrl(tile, options), tile.image);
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

const questionsInView = () => [...(byId("page").open ? byId("page") : byId("view")).querySelectorAll(".question")];

// The class is not shown, so that it cannot lead the answer.
function questionGrid(tiles, heading = () => null) {
  const nodes = tiles.map((tile, at) => question(tile, heading(tile),
    make("button", { class: "enlarge", tabindex: -1, title: "Enlarge", click: () => enlarge(nodes[at]) }, thumbnail(tile))));
  if (tiles.length) setTimeout(() => sync("state").catch(() => {})); // for the answers that they have
  return make("div", { class: "questions", tabindex: -1, answering: ({ target }) => {
    const at = nodes.indexOf(target);
    // With none left, the focus leaves the questions, so that a stray key changes no answer.
    const next = [...nodes.slice(at + 1), ...nodes.slice(0, at)].find(isOpen) ?? target.parentNode;
    next.focus({ preventScroll: true });
    next.scrollIntoView({ block: "nearest" });
  } }, nodes);
}

// Keys answer the enlarged image until it is closed. If they did, the grid then moves on.
function enlarge(small) {
  const large = question(small.tile, thumbnail(small.tile, { side: 1100 }));
  const show = large.showAnswer;
  large.showAnswer = (answer) => [show, small.showAnswer].forEach((each) => each(answer));
  sync("state").catch(() => {});
  let answered = false;
  openPage([make("h2", {}, nameOf(small.tile.concept)), make("div", { class: "large", answering: () => { answered = true; } }, large), quiet(small.tile.image)]);
  large.focus();
  new MutationObserver((_, observer) => {
    if (questionsInView().includes(large)) return;
    observer.disconnect();
    if (answered) small.dispatchEvent(new Event("answering", { bubbles: true }));
    else small.focus();
  }).observe(byId("page"), { attributes: true, childList: true });
}

const KEYS = { y: true, 1: true, n: false, 0: false, 2: false, s: null, 3: null };

addEventListener("keydown", (event) => {
  if (event.target.closest("input, select, textarea") || event.altKey) return;
  const key = event.key.toLowerCase();
  const commanded = event.ctrlKey || event.metaKey;
  if (commanded ? key === "z" : key === "u") return event.repeat || undo();
  if (commanded) return;
  const all = questionsInView();
  const current = event.target.closest(".question");
  if (Object.hasOwn(KEYS, key) && !event.repeat) (current ?? all.find((node) => isOpen(node) || node.closest(".large, .explained")))?.answer(KEYS[key]);
  if (!current) return;
  const across = all.filter((node) => node.offsetTop === current.offsetTop).length;
  const step = { arrowleft: -1, arrowright: 1, arrowup: -across, arrowdown: across }[key];
  if (step) all[all.indexOf(current) + step]?.focus();
  if (key === "enter") current.querySelector(".enlarge")?.click();
  if (step || key === "enter") event.preventDefault();
});

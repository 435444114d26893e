// Talking to the server. The page shows only what the server has confirmed.
const facts = JSON.parse(byId("facts").textContent);
const token = `token=${encodeURIComponent(new URLSearchParams(location.search).get("token"))}`;
const tabs = {}; // name -> a function that gives the tab's content
let state = { names: [], changes: [], unconfirmed: [] };
let names = new Map();
let turn = Promise.resolve();
let undoable = []; // what this tab did last: one edit, or a run of answers

const nameOf = (key) => names.get(key) ?? key;
const quoted = (key) => `“${nameOf(key)}”`;
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const put = (node, ...children) => node.replaceChildren(...present(children));
// Messages put commands between backticks.
const withCode = (text) => text.split("`").map((words, at) => (at % 2 ? make("code", {}, words) : words));
const warning = (...words) => make("p", { class: "callout warn" }, words);
const badges = (doubts) => doubts.map(({ mark, why }) => make("span", { class: "badge warn", title: why }, mark));
// A concept's name wherever it stands as a reason.
const marked = (key) => [nameOf(key), state.unconfirmed.includes(key) && [" ", badges([{ mark: "unconfirmed", why: facts.unconfirmed }])]];

async function call(name, body = {}) {
  const [type, content] = body instanceof Blob ? ["application/octet-stream", body] : ["application/json", JSON.stringify(body)];
  let response;
  try {
    response = await fetch(`api/${name}?${token}`, { method: "POST", headers: { "Content-Type": type }, body: content });
  } catch {
    throw new Error("The server does not respond. Your earlier work is on disk. Run the same ccr review command again, and open its new address.");
  }
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

// The calls that give the state go one at a time, so that the server takes actions in order.
function sync(name, body = () => ({})) {
  const done = turn.then(async () => {
    const watched = [...document.querySelectorAll(".question")];
    const next = await call(name, { ...body(), watch: watched.map(({ tile }) => [tile.concept, tile.image]) });
    const previous = state;
    [state, names] = [next, new Map(next.names)];
    watched.forEach((node, at) => node.showAnswer(next.answers[at]));
    if (next.taken?.[1].do === "undo") undoable = undoable.filter(([place]) => place !== next.taken[1].action);
    else if (next.taken) undoable = [...undoable.filter(([, one]) => one.do === "answer" && next.taken[1].do === "answer"), next.taken];
    dispatchEvent(new CustomEvent("state", { detail: previous }));
  });
  turn = done.catch(() => {});
  return done;
}

// Whether the server recorded it.
async function act(action, more = {}) {
  try {
    await sync("act", () => ({ action, ...more }));
    complain(null);
    return true;
  } catch (error) {
    complain(`That was not recorded. ${error.message}`);
    return false;
  }
}

// A retraining or a save that failed stays in view for as long as the server reports it.
function complain(words) {
  const shown = words ?? state.failure ?? "";
  Object.assign(byId("problem"), { hidden: !shown, textContent: shown });
}

// A node that `draw` fills, perhaps slowly. `again()` refills it, and only the latest call counts.
function later(draw) {
  const node = make("div", { class: "later" }, quiet("Loading…"));
  let latest = 0;
  node.again = async () => {
    const mine = ++latest;
    node.setAttribute("aria-busy", true);
    const content = await Promise.resolve().then(draw).catch((error) => warning(error.message));
    if (mine !== latest) return;
    put(node, content);
    node.removeAttribute("aria-busy");
    node.dispatchEvent(new Event("drawn"));
  };
  node.again();
  return node;
}

// The same, drawn again whenever the model or an edit changes, in this tab or another.
function live(draw) {
  const node = later(draw);
  node.classList.add("live");
  return node;
}

// A list that the server pages: `load(page)` gives `total` and `size`, and `show` draws what it gave.
function paged(load, show, container = later) {
  let page = 0;
  const node = container(async () => {
    const found = await load(page);
    const last = Math.max(Math.ceil(found.total / found.size) - 1, 0);
    if (page > last) return void node.restart();
    const go = (words, to) => make("button", { class: "button", "aria-disabled": to < 0 || to > last, click: async () => {
      if (to < 0 || to > last) return;
      page = to;
      await node.again();
      node.scrollIntoView({ block: "start" });
    } }, words);
    return [show(found), last > 0 && make("div", { class: "row" }, go("Previous", page - 1), go("Next", page + 1),
      make("span", { class: "quiet" }, `Page ${count(page + 1)} of ${count(last + 1)}`))];
  });
  node.restart = () => { page = 0; node.again(); };
  return node;
}

function soon(work, milliseconds = 250) {
  let timer;
  return () => { clearTimeout(timer); timer = setTimeout(work, milliseconds); };
}

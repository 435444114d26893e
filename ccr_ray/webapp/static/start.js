// The header, the tabs and the bar, which follow the server's state.
const TASKS = { measure: "Measuring the model", retrain: "Retraining", save: "Retraining and saving" };
const ALSO_SHOWN = { mistakes: ["accuracy"], changes: ["actions", "trueReasons", "untrained", "saved", "busy"] };
let tab = null;
let lost = false; // whether the last poll failed

function showTab(name) {
  closePages();
  tab = Object.hasOwn(tabs, name) ? name : "rules";
  sessionStorage.setItem("tab", tab);
  for (const node of document.querySelectorAll("[data-tab]")) node.setAttribute("aria-current", node.dataset.tab === tab);
  fill("view", tabs[tab]());
  scrollTo(0, 0);
}

function drawFigures() {
  const { accuracy, trueReasons, answered } = state;
  const figure = (id, value, words) => make("div", { id }, make("dd", {}, value), make("dt", {}, words));
  // An edit may change which images are held out, so the original is given on the same ones.
  const before = Number.isFinite(accuracy?.before) ? `; before: ${whole(accuracy.before)}` : "";
  const checked = trueReasons && !trueReasons.unanswered;
  fill("figures",
    figure("accuracy", accuracy ? `${count(accuracy.right)} of ${count(accuracy.images)}` : "…", accuracy ? `held-out predictions are right (${whole(accuracy.right / accuracy.images)}${before})` : "accuracy is being measured"),
    figure("true-share", checked ? `${count(trueReasons.true)} of ${count(trueReasons.answers)}` : "?", checked ? `checked reasons are true (${whole(trueReasons.share)})` : "reasons are true: do a spot check under Answer"),
    figure("answered", count(answered), answered === 1 ? "answer given" : "answers given"));
}

// The bar's Undo takes back this tab's last action, but never an answer that is out of view.
function toUndo() {
  const [place, action] = undoable.at(-1) ?? [];
  const node = questionsInView().findLast(({ tile }) => tile.concept === action?.concept && tile.image === action?.image);
  return action && (node || action.do !== "answer") ? { place, action, node } : null;
}

function drawBar(changed) {
  const { job, busy, actions, untrained, saved, taken } = state;
  const say = (words) => { byId("status").textContent = words; };
  Object.assign(byId("progress"), { hidden: !job, value: job?.done ?? 0 });
  if (busy) say(`${TASKS[job.task]}: ${whole(job.done)}`);
  else if (taken) say(taken[1].do === "undo" ? "Undone." : `Recorded: ${inWords(taken[1])}`);
  else if (changed) say(saved ? "Saved." : "");
  byId("undo").disabled = !toUndo();
  byId("retrain").disabled = busy || !untrained;
  byId("save").disabled = busy || !actions;
  byId("retrain").classList.toggle("primary", untrained > 0);
  byId("save").classList.toggle("primary", !untrained && !saved && actions > 0);
}

addEventListener("state", ({ detail: previous }) => {
  const differs = (...keys) => keys.some((key) => JSON.stringify(state[key]) !== JSON.stringify(previous[key]));
  if (differs("accuracy", "trueReasons", "answered")) drawFigures();
  drawBar(differs("saved", "busy"));
  if (differs("failure")) complain(null);
  // Drawing again loses the focus and what is half typed, so it is kept to what has changed.
  const stale = differs("model", "changes") ? [byId("view"), ...pageStack.slice(0, pageDepth)]
    : differs(...(ALSO_SHOWN[tab] ?? [])) ? [byId("view")] : [];
  for (const part of stale) part.querySelectorAll(".live").forEach((node) => node.again());
});

async function retrain(save) {
  complain(null);
  try {
    await sync("retrain", () => ({ save }));
    undoable = [];
    showTab("changes");
  } catch (error) {
    complain(error.message);
  }
}

async function undo() {
  await turn; // An answer may be on its way.
  const last = toUndo();
  if (!last) return void (byId("status").textContent = "Nothing here to undo. Earlier work is listed under Changes.");
  undoable.pop();
  if (!(await act({ do: "undo", action: last.place }))) return;
  byId("status").textContent = `Undone: ${inWords(last.action)}`;
  last.node?.focus();
}

async function poll() {
  try {
    await sync("state");
    if (lost) complain(null);
    lost = false;
  } catch (error) {
    if (!lost && !byId("problem").textContent.includes(error.message)) complain(error.message);
    lost = true;
  }
  if (!tab && !lost) showTab(sessionStorage.getItem("tab"));
  setTimeout(poll, state.job && !lost ? 400 : 1500);
}

for (const node of document.querySelectorAll("[data-tab]")) node.addEventListener("click", () => showTab(node.dataset.tab));
byId("undo").addEventListener("click", undo);
byId("retrain").addEventListener("click", () => retrain(false));
byId("save").addEventListener("click", () => retrain(true));
// An open page hides the rest of the document, so the bar goes into it: its messages must be seen.
const footer = byId("bar");
new MutationObserver(() => {
  const home = byId("page").open ? byId("page") : document.body;
  if (footer.parentNode !== home) home.append(footer);
}).observe(byId("page"), { attributes: true, childList: true });
// An answer that is still on its way would be lost.
addEventListener("beforeunload", (event) => document.querySelector(".question[aria-busy]") && event.preventDefault());
poll();

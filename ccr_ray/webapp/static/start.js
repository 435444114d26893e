// The header, the tabs and the bar, which follow the server's state.
const TASKS = { measure: "Measuring the model", retrain: "Retraining", save: "Retraining and saving" };
const ALSO_SHOWN = { mistakes: ["accuracy"], changes: ["last", "untrained", "saved", "busy"] };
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
  fill("figures",
    figure("accuracy", accuracy ? percent(accuracy.value) : "…", accuracy ? `right, of ${count(accuracy.images)} held out` : "being measured"),
    figure("true-share", trueReasons ? whole(trueReasons.share) : "?", trueReasons ? `of reasons true (${between(trueReasons)})` : "of reasons true: not checked"),
    figure("answered", count(answered), answered === 1 ? "answer given" : "answers given"));
}

function drawBar(changed) {
  const { job, busy, last, untrained, saved } = state;
  Object.assign(byId("progress"), { hidden: !job, value: job?.done ?? 0 });
  if (busy || changed) byId("status").textContent = busy ? `${TASKS[job.task]}: ${whole(job.done)}` : saved ? "Saved." : last ? `Taken: ${inWords(last[1])}` : "";
  byId("undo").disabled = !last;
  byId("retrain").disabled = busy || !untrained;
  byId("save").disabled = busy || !last;
  byId("retrain").classList.toggle("primary", untrained > 0);
  byId("save").classList.toggle("primary", !untrained && !saved && !!last);
}

addEventListener("state", ({ detail: previous }) => {
  const differs = (...keys) => keys.some((key) => JSON.stringify(state[key]) !== JSON.stringify(previous[key]));
  if (differs("accuracy", "trueReasons", "answered")) drawFigures();
  drawBar(differs("last", "saved", "busy"));
  if (differs("failure")) complain(null);
  // Drawing again loses the focus and what is half typed, so it is kept to what has changed.
  const stale = differs("model", "changes") ? [byId("view"), ...pageStack.slice(0, pageDepth)]
    : differs(...(ALSO_SHOWN[tab] ?? [])) ? [byId("view")] : [];
  for (const part of stale) part.querySelectorAll(".live").forEach((node) => node.again());
});

async function retrain(save) {
  complain(null);
  try {
    await sync("retrain", () => ({ flag: save }));
    showTab("changes");
  } catch (error) {
    complain(error.message);
  }
}

async function undo() {
  let undone;
  const taken = await act(() => {
    undone = state.last?.[1];
    return { do: "undo", action: state.last?.[0] ?? -1 };
  });
  if (!taken) return;
  byId("status").textContent = `Undone: ${inWords(undone)}`;
  [...document.querySelectorAll(".question")].findLast(({ tile }) => tile.concept === undone.concept && tile.image === undone.image)?.focus();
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

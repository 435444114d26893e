// What was changed, what retraining did, and what was saved.
function inWords(action) {
  const concept = action.concept !== undefined && quoted(action.concept);
  switch (action.do) {
    case "answer": return `${ANSWERS.find(([value]) => value === action.present)[2]} for ${concept}`;
    case "add": return `Added “${action.concept}”${action.examples.length ? `, from ${counted(action.examples.length, "example")}` : ""}`;
    case "rename": return `Renamed “${action.concept}” to “${action.name}”`;
    case "cut": return action.cut === null ? `Left the cut of ${concept} to training` : `Set the cut of ${concept} to ${brief(action.cut)}`;
    case "remove": return `Removed ${concept}`;
    case "erase": return `Erased ${concept} from every image`;
    case "forbid": return `Forbade ${concept} for ${action.label}`;
    default: return action.put ? `Put ${quoted(action.put)} in the rule for ${action.label}${action.replaced ? `, in place of ${quoted(action.replaced)}` : ""}`
      : `Set the rule for ${action.label} to ${action.concepts.map(quoted).join(", ")}`;
  }
}

function conceptChange([key, words, notFollowed]) {
  return make("div", { class: "card changed-concept" }, make("h4", {}, link(marked(key), () => openConcept(key))), make("p", {}, words),
    notFollowed.length > 0 && make("div", { class: "tiles" }, notFollowed.map((one) => caseTile(one, one.present ? "You said yes. Not found." : "You said no. Still found."))));
}

function retraining({ accuracy, truth, warnings, items }) {
  if (!accuracy) return quiet("Nothing has been retrained yet.");
  const card = (id, title, lines, verdict, ...more) => make("div", { class: "card", id }, make("h3", {}, title),
    lines.map((words, at) => make("p", { class: at === verdict ? "verdict" : "" }, words)), more);
  return [
    warnings.map((words) => warning(words)),
    make("div", { class: "cards" }, card("verdict", "Accuracy", accuracy, 1),
      card("reasons", "True reasons", truth, 2, button("Check some reasons", () => startAnswering("", true)))),
    make("h3", {}, items.length ? "Concepts that changed" : "No concept changed much"), items.map(conceptChange),
  ];
}

const changedPredictions = ({ items, total }) => total > 0 && [
  make("h3", {}, `${counted(total, "validation image")} with a new prediction`),
  make("div", { class: "tiles", id: "changed" }, items.map((one) => caseTile(one,
    make("strong", { class: one.after === one.label ? "good" : "wrong" }, one.after), make("span", {}, `was ${one.before}`),
    ![one.before, one.after].includes(one.label) && make("span", {}, `its class is ${one.label}`)))),
];

const workList = (items) => make("ul", { class: "changes" }, items.map(([place, action, position]) => make("li", {},
  Number.isInteger(position) && thumbnail({ position, image: action.image }, { side: 112 }),
  make("span", {}, inWords(action), action.image && make("small", {}, ` ${action.image}`)), link("Undo", () => act({ do: "undo", action: place })))));

tabs.changes = () => [
  live(() => [
    state.saved && make("div", { class: "card saved", id: "saved" }, make("h3", {}, "Saved"),
      make("p", {}, `The model and its report.html are in ${facts.out}. Run rebuild.sh there to make the same model from the original.`),
      state.command && make("pre", {}, state.command)),
    make("h2", {}, "What retraining did"),
    state.busy ? quiet("Retraining is under way.") : state.untrained > 0 && make("p", { class: "callout" }, `Press Retrain to apply ${counted(state.untrained, "change")}.`),
  ]),
  paged(async (page) => (await call("result", { page })) ?? { total: 0, size: 1 }, retraining, live),
  paged((page) => call("changed", { page }), changedPredictions, live),
  make("h2", {}, "Your edits"),
  live(() => (state.changes.length ? workList(state.changes) : quiet("None yet."))),
  make("h2", {}, "Your answers"),
  make("div", { id: "given" }, paged((page) => call("answers", { page }), ({ items }) => (items.length ? workList(items) : quiet("None yet.")), live)),
];

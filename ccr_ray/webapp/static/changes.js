// What was changed, what retraining made of it, and what was saved.
function inWords(action) {
  const concept = action.concept !== undefined && quoted(action.concept);
  switch (action.do) {
    case "answer": return `${ANSWERS.find(([value]) => value === action.present)[2]} for ${concept}`;
    case "add": return `Added “${action.concept}”${action.examples.length ? `, from ${counted(action.examples.length, "example")}` : ""}`;
    case "rename": return `Renamed “${action.concept}” to “${action.name}”`;
    case "cut": return action.cut === null ? `Left the cut of ${concept} to training` : `Set the cut of ${concept} to ${brief(action.cut)}`;
    case "remove": return `Removed ${concept}`;
    case "erase": return `Erased ${concept} from every picture`;
    case "forbid": return `Forbade ${concept} for ${action.label}`;
    default: return `Set the rule of ${action.label} to ${action.concepts.map(quoted).join(", ")}`;
  }
}

const points = (share) => fixed(1)(100 * share).replace(/^(?!−)/, "+");
const between = (figure) => `${whole(figure.low)} to ${whole(figure.high)}`;

function interval(value, low, high) {
  const reach = 1.25 * Math.max(-low, high, 0.01);
  const at = (number) => 50 + (50 * number) / reach;
  return make("span", { class: "interval", "aria-hidden": true }, make("i", { class: "range", style: `left:${at(low)}%;width:${at(high) - at(low)}%` }),
    make("i", { class: "mark", style: "left:50%" }), make("i", { class: "dot", style: `left:${at(value)}%` }));
}

function truthCard(before, now) {
  const line = (words, figure) => quiet(`${words}: ${between(figure)} at 95%, from ${counted(figure.answers, "answer")} that were kept aside`,
    figure.unanswered ? `, with ${counted(figure.unanswered, "reason")} still to check.` : ".");
  return make("div", { class: "card" }, make("h3", {}, "Reasons that are true"),
    now || before ? make("p", { class: "figure" }, before && `${whole(before.share)} → `, now ? whole(now.share) : "?") : quiet("Not known yet."),
    before && line("Before", before), now && line("Now", now),
    button("Check some reasons", () => startAnswering("", true)));
}

function retraining(found) {
  const verdict = found.within_noise ? "This is within noise." : `This is a real ${found.after > found.before ? "gain" : "loss"}.`;
  return [
    found.warnings.map((words) => warning(words)),
    make("div", { class: "cards" },
      make("div", { class: "card", id: "verdict" }, make("h3", {}, "Accuracy"),
        make("p", { class: "figure" }, `${percent(found.before)} → ${percent(found.after)}`),
        found.total > 0 && interval(found.after - found.before, found.low, found.high),
        make("p", {}, `${points(found.after - found.before)} points, with a 95% interval of ${points(found.low)} to ${points(found.high)}. `, make("strong", {}, verdict)),
        quiet(`The original and the retrained model, on the same ${count(found.images)} held-out pictures${found.folds ? `: validation and ${found.folds} folds` : ""}.`)),
      truthCard(found.trueBefore, state.trueReasons)),
    make("h3", {}, found.total ? `${counted(found.total, "answer")} changed: ${count(found.fixed)} put right, ${count(found.broken)} made wrong` : "No picture's answer changed"),
    make("div", { class: "tiles" }, found.pictures.map((one) => caseTile(one,
      make("strong", { class: one.after === one.label ? "good" : "wrong" }, one.after), make("span", {}, `was ${one.before}`),
      ![one.before, one.after].includes(one.label) && make("span", {}, `truly ${one.label}`)))),
  ];
}

tabs.changes = () => [
  live(() => [
    state.saved && make("div", { class: "card saved", id: "saved" }, make("h3", {}, "Saved"),
      make("p", {}, `The model and its report.html are in ${facts.out}. The command in rebuild.sh makes the same model from the original.`),
      state.command && make("pre", {}, state.command)),
    make("h2", {}, "Your changes"),
    make("ul", { class: "changes" },
      make("li", {}, counted(state.answered, "answer")),
      state.changes.map(([place, action]) => make("li", {}, make("span", {}, inWords(action)), link("Undo", () => act({ do: "undo", action: place }))))),
    make("h2", {}, "What retraining did"),
    state.busy ? quiet("It is under way.") : state.untrained > 0 && make("p", { class: "callout" }, `The model has yet to learn ${counted(state.untrained, "change")}. Press Retrain.`),
  ]),
  paged(async (page) => (await call("result", { page })) ?? { total: 0, size: 1 }, (found) => (found.pictures ? retraining(found) : quiet("Nothing has been retrained yet.")), live),
];

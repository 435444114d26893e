// Rounds of questions: each about one concept, and every so often a spot check of the reasons.
const ROUNDS_TO_A_CHECK = 5;
const ANSWERS_TO_A_RETRAINING = 100;
const NEEDS_ANSWERS = "Answer these questions before this concept can enter a rule. They set its cut.";
let rounds = 0;
let wanted = ""; // the concept of the next round; empty: the one that needs it most
let check = false; // whether the next round is a spot check

function startAnswering(key = "", spotCheck = false) {
  [wanted, check] = [key, spotCheck];
  showTab("answer");
}

tabs.answer = () => {
  const next = (key = "", spotCheck = false) => {
    [wanted, check] = [key, spotCheck];
    round.again();
  };
  const round = later(async () => {
    await turn; // The server must know the last answers, or it would ask them again.
    const due = !wanted && !check && ++rounds % ROUNDS_TO_A_CHECK === 0;
    let found = await call("questions", { key: wanted, check: check || due });
    if (due && !found.tiles.length) found = await call("questions");
    [wanted, check] = ["", false];
    return drawRound(found, next);
  });
  round.addEventListener("drawn", () => {
    if (round.getBoundingClientRect().top < 0) scrollTo(0, 0);
    if (!byId("page").open) round.querySelector(".question")?.focus({ preventScroll: true });
  });
  round.addEventListener("answering", () => {
    if (![...round.querySelectorAll(".question")].some(isOpen)) round.querySelector(".primary").focus();
  });
  return round;
};

function drawRound({ concept, tiles, about }, next) {
  const of = (key) => about.find((one) => one.key === key);
  const outline = facts.regions && facts.images ? " The outline is where the model looked, but anywhere in the image counts." : "";
  const heading = concept === null
    ? [make("h2", {}, "Spot check: is each reason in its image?"),
      quiet("These reasons are a random sample from the original and the retrained model. Your answers here measure the models, and do not teach them.")]
    : [make("h2", {}, "Does the image show ", link(`${nameOf(concept)}?`, () => openConcept(concept))),
      of(concept).crops.length > 0 && make("div", { class: "row" }, "It looks like this:", typical(of(concept))),
      quiet(state.waiting.includes(concept) ? NEEDS_ANSWERS : "The model would learn most from these images.", outline)];
  return [
    heading,
    tiles.length ? questionGrid(tiles, (tile) => concept === null && make("strong", { class: "asked" }, nameOf(tile.concept), typical(of(tile.concept))))
      : make("p", { class: "callout" }, concept === null ? "Every reason has been checked. Changes shows the result." : "You have answered for every image."),
    make("div", { class: "row" },
      button("Next round", () => next(), "primary"),
      concept !== null && button("More of this concept", () => next(concept)),
      tiles.length > 0 && button(concept === null ? "Check more reasons" : "Spot check", () => next("", true)),
      make("span", { class: "keys quiet" }, [["Y", "yes"], ["N", "no"], ["S", "skip"], ["U", "undo"], ["← →", "move"], ["Enter", "enlarge"]]
        .map(([key, meaning]) => make("span", {}, make("kbd", {}, key), meaning)))),
    facts.ruleSize && state.untrained >= ANSWERS_TO_A_RETRAINING ? make("p", { class: "callout" }, "Retrain now, and the next questions will build on your answers.") : null,
  ];
}

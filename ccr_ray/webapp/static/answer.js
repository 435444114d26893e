// Rounds of questions: each about one concept, and every so often a spot check of the reasons.
const ROUNDS_TO_A_CHECK = 5;
const ANSWERS_TO_A_RETRAINING = 100;
let rounds = 0;
let wanted = ""; // the concept of the next round; empty: the one that needs it most
let check = false; // whether the next round is a spot check

function startAnswering(key = "", spotCheck = false) {
  [wanted, check] = [key, spotCheck];
  showTab("answer");
}

tabs.answer = () => {
  const next = (key = "", spotCheck = !key && ++rounds % ROUNDS_TO_A_CHECK === 0) => {
    [wanted, check] = [key, spotCheck];
    round.again();
  };
  const round = later(async () => {
    await turn; // The server must know the last answers, or it would ask them again.
    let found = await call("questions", { concept: wanted, flag: check });
    if (check && !found.tiles.length) found = await call("questions");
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
  const outline = facts.regions && facts.pictures ? " The outline is where the model looked, but anywhere in the picture counts." : "";
  const heading = concept === null
    ? [make("h2", {}, "Spot check: is each reason in its picture?"),
      quiet("These are drawn at random from the reasons that the model gives. Your answers are kept aside: they never teach it, and so they tell how true its reasons are.")]
    : [make("h2", {}, "Does the picture show ", link(`${nameOf(concept)}?`, () => openConcept(concept))),
      of(concept).crops.length > 0 && make("div", { class: "row" }, "It looks like this:", typical(of(concept))),
      quiet("The model would learn most from these.", outline)];
  return [
    heading,
    tiles.length ? questionGrid(tiles, (tile) => concept === null && make("strong", { class: "asked" }, nameOf(tile.concept), typical(of(tile.concept))))
      : make("p", { class: "callout" }, "There is nothing left to ask here."),
    make("div", { class: "row" },
      button("Next round", () => next(), "primary"),
      concept !== null && button("More of this concept", () => next(concept)),
      concept !== null && button("Spot check", () => next("", true)),
      make("span", { class: "keys quiet" }, [["Y", "yes"], ["N", "no"], ["S", "skip"], ["U", "undo"], ["← →", "move"], ["Enter", "enlarge"]]
        .map(([key, meaning]) => make("span", {}, make("kbd", {}, key), meaning)))),
    facts.ruleSize && state.untrained >= ANSWERS_TO_A_RETRAINING ? make("p", { class: "callout" }, "Retrain now, and the next questions will build on your answers.") : null,
  ];
}

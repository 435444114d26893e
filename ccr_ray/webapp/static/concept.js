// One concept: what it finds, its cut, its name, and the rules that it is in.
function foundIn({ listed, pictures, classes }) {
  return quiet(`Found in ${count(listed)} of ${count(pictures)} training pictures`,
    classes.length ? `, most often of ${classes.map(([label, share]) => `${label} (${whole(share)})`).join(", ")}.` : ".");
}

function openConcept(key) {
  openPage(live(async () => {
    const about = await call("concept", { concept: key });
    return [
      make("h2", {}, nameOf(key), " ", make("span", { class: "badge" }, SOURCES[about.source])),
      foundIn(about),
      about.doubts.map(([, why]) => warning(why)),
      about.crops.length > 0 && make("div", { class: "row" }, "It looks like this:", typical(about)),
      about.source !== "phrase" && naming(about),
      make("div", { class: "ends" }, make("h3", {}, "Where it is clearest"),
        facts.ruleSize ? button("Ask me more", () => startAnswering(key), "primary") : null),
      questionGrid(about.tiles),
      facts.ruleSize ? [cutMover(about), ruleChanger(about)] : null,
      about.source === "phrase" && [make("h3", {}, "Its name"), naming(about)],
      make("h3", {}, "Take it out"),
      make("div", { class: "choices" },
        button("Remove", () => takeOut("remove", key)), quiet("Drops this concept. Others may still respond to the same thing."),
        button("Erase", () => takeOut("erase", key)), quiet("Takes what it finds out of every picture, so that no concept can respond to it. For shortcuts, such as a watermark.")),
    ];
  }));
}

async function takeOut(how, key) {
  if (await act({ do: how, concept: key })) closePages(1);
}

function naming({ key, similar }) {
  const rename = (name) => act({ do: "rename", concept: key, name });
  const input = make("input", { type: "text", value: nameOf(key), maxlength: 300, "aria-label": "Its name" });
  return make("form", { class: "row", submit: (event) => { event.preventDefault(); rename(input.value); } },
    input, make("button", { class: "button" }, "Rename"),
    similar.length ? ["Phrases that find it too:", similar.map((phrase) => button(phrase, () => rename(phrase)))]
      : make("span", { class: "quiet" }, "This changes only what it is called."));
}

// The slider counts the pictures above the cut, so that each step moves one picture across it.
function cutMover({ key, ladder, listed, moved, pictures }) {
  if (ladder.length < 2) return null;
  const above = () => Math.min(Math.max(+slider.value, 1), ladder.length - 1);
  const cut = () => +((ladder[above() - 1] + ladder[above()]) / 2).toPrecision(7);
  const words = make("output");
  const say = () => { words.textContent = `Found in ${count(above())} of ${count(pictures)}, at a cut of ${brief(cut())}`; };
  const look = soon(() => sides.again(), 120);
  const slider = make("input", { type: "range", min: 1, max: ladder.length - 1, value: listed, "aria-label": "Pictures above the cut", input: () => { say(); look(); } });
  const sides = later(async () => {
    const found = await call("borderline", { concept: key, cut: cut() });
    const side = (title, tiles, look) => make("div", { class: look }, make("h4", {}, title), make("div", { class: "strip" }, tiles.map((tile) => picture(tile, { side: 320 }))));
    return make("div", { class: "borderline" }, side("Just found", found.above, "above"), side("Just missed", found.below, "below"));
  });
  say();
  return [
    make("h3", {}, "Its cut"),
    quiet("Move it until the pictures that are just found show the concept, and those just missed mostly do not."),
    make("div", { class: "slider" }, "Stricter", slider, "Looser"),
    sides,
    make("div", { class: "row" }, button("Use this cut", () => act({ do: "cut", concept: key, cut: cut() })),
      moved && button("Let training set it", () => act({ do: "cut", concept: key, cut: null })), words),
  ];
}

function ruleChanger({ key, rules }) {
  const using = rules.filter(([, keys]) => keys.includes(key));
  const others = rules.filter(([, keys]) => !keys.includes(key));
  const choice = make("select", { "aria-label": "A class" }, others.map(([label], at) => make("option", { value: at }, label)));
  const join = () => {
    const [label, keys] = others[choice.value];
    act({ do: "rule", label, concepts: [...keys.slice(0, facts.ruleSize - 1), key] });
  };
  return [
    make("h3", {}, "The rules that use it"),
    using.length ? make("div", { class: "row" }, using.map(([label]) => make("span", { class: "chip" }, label,
      make("button", { class: "link", "aria-label": `Forbid it for ${label}`, click: () => act({ do: "forbid", concept: key, label }) }, "Forbid"))))
      : quiet("None yet. Retraining may give it to any class that it helps."),
    others.length > 0 && make("div", { class: "row" }, choice, button("Put it in this rule", join),
      make("span", { class: "quiet" }, `This fixes the rule's concepts. In a full rule of ${facts.ruleSize}, it replaces the last.`)),
  ];
}

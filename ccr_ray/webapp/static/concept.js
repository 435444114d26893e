// One concept: what it finds, its cut, its name, and the rules that it is in.
function foundIn({ listed, images, classes }) {
  return quiet(`Found in ${count(listed)} of ${count(images)} training images`,
    classes.length ? `, most often in ${classes.map(([label, found, size]) => `${label} (${count(found)} of ${count(size)})`).join(", ")}.` : ".");
}

function openConcept(key) {
  openPage(live(async () => {
    const about = await call("concept", { key });
    return [
      make("h2", {}, nameOf(key), " ", make("span", { class: "badge" }, SOURCES[about.source])),
      foundIn(about),
      about.doubts.map(({ why }) => warning(why)),
      about.waiting && make("p", { class: "callout" }, NEEDS_ANSWERS),
      about.crops.length > 0 && make("div", { class: "row" }, "It looks like this:", typical(about)),
      about.source !== "phrase" && naming(about),
      make("div", { class: "ends" }, make("h3", {}, about.waiting ? "Does each image show it?" : "The images in which it scores highest"),
        facts.ruleSize ? button("Ask me more", () => startAnswering(key), "primary") : null),
      questionGrid(about.tiles),
      facts.ruleSize ? [cutMover(about), ruleChanger(about)] : null,
      about.source === "phrase" && [make("h3", {}, "Its name"), naming(about)],
      make("h3", {}, "Remove or erase it"),
      make("div", { class: "choices" },
        button("Remove", () => takeOut("remove", key)), quiet("Drops this concept. Others may still respond to the same thing."),
        button("Erase", () => takeOut("erase", key)), quiet("Takes what it finds out of every image, so that no concept can respond to it. For shortcuts, such as a watermark.")),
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

// The slider counts the images above the cut, so that each step moves one image across it.
function cutMover({ key, ladder, listed, moved, images }) {
  if (ladder.length < 2) return null;
  const above = () => Math.min(Math.max(+slider.value, 1), ladder.length - 1);
  const cut = () => +((ladder[above() - 1] + ladder[above()]) / 2).toPrecision(7);
  const words = make("output");
  const say = () => { words.textContent = `A cut of ${brief(cut())} would find it in ${count(above())} of ${count(images)} images.`; };
  const look = soon(() => sides.again(), 120);
  const slider = make("input", { type: "range", min: 1, max: ladder.length - 1, value: listed, "aria-label": "Images above the cut", input: () => { say(); look(); } });
  const sides = later(async () => {
    const found = await call("borderline", { key, cut: cut() });
    const side = (title, tiles, look) => make("div", { class: look }, make("h4", {}, title), make("div", { class: "strip" }, tiles.map((tile) => thumbnail(tile, { side: 320 }))));
    return make("div", { class: "borderline" }, side("Just above the cut", found.above, "above"), side("Just below the cut", found.below, "below"));
  });
  say();
  return [
    make("h3", {}, "Its cut"),
    quiet("Move the cut until the images just above it show the concept, and those just below mostly do not."),
    make("div", { class: "slider" }, "Stricter", slider, "Looser"),
    sides,
    make("div", { class: "row" }, button("Use this cut", () => act({ do: "cut", concept: key, cut: cut() })),
      moved && button("Let training set it", () => act({ do: "cut", concept: key, cut: null })), words),
  ];
}

function ruleChanger({ key, rules }) {
  const using = rules.filter(([, keys]) => keys.includes(key));
  const others = rules.filter(([, keys]) => !keys.includes(key));
  const choice = make("select", { "aria-label": "A class", change: () => offer() }, others.map(([label]) => make("option", {}, label)));
  const leaving = make("select", { "aria-label": "The concept to replace" });
  const room = make("label", { class: "tick" }, "This rule is full. Replace", leaving);
  const chosen = () => others[choice.selectedIndex] ?? ["", []];
  const offer = () => {
    const keys = chosen()[1];
    room.hidden = keys.length < facts.ruleSize;
    put(leaving, keys.map((other) => make("option", {}, nameOf(other))));
    leaving.selectedIndex = keys.length - 1;
  };
  const join = () => act({ do: "rule", label: chosen()[0], concepts: [], put: key, replaced: room.hidden ? null : chosen()[1][leaving.selectedIndex] });
  offer();
  return [
    make("h3", {}, "The rules that use it"),
    using.length ? make("div", { class: "row" }, using.map(([label]) => make("span", { class: "chip" }, label,
      make("button", { class: "link", "aria-label": `Forbid it for ${label}`, click: () => act({ do: "forbid", concept: key, label }) }, "Forbid"))))
      : quiet("None yet. Retraining may give it to any class that it helps."),
    others.length > 0 && make("div", { class: "row" }, choice, room, button("Put it in this rule", join),
      make("span", { class: "quiet" }, "Training will then not change which concepts this rule has.")),
  ];
}

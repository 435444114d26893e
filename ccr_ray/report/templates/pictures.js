// A picture and its explanation. The page runs the model's linear head itself.
const { overview } = data;
const { pictures } = overview;
const maps = new Map(overview.maps.map((map) => [`${map.picture} ${map.concept} ${map.refined}`, map.highlight]));
const mapOf = (number, concept, refined = true) => maps.get(`${number} ${concept} ${refined}`) ?? null;

// A number for each class, from either form of `ClassValues` in gallery.py.
function unpack(values) {
  if (!values.integers) return data.classes.map((_, label) => values[label] ?? 0);
  const view = new DataView(bytes(values.integers).buffer);
  return data.classes.map((_, label) => values.scale * view.getInt16(2 * label, true));
}

const unpacked = new Map();
const weightsOf = (concept) => unpacked.get(concept) ?? unpacked.set(concept, unpack(overview.weights[concept])).get(concept);

// As `ccr explain --without` does it: the concepts in `off` score zero, and none takes their place.
function classify(picture, off = new Set()) {
  const support = unpack(picture.rest);
  const kept = picture.codes.filter(([concept]) => !off.has(concept));
  for (const [concept, code] of kept) weightsOf(concept).forEach((weight, label) => { support[label] += code * weight; });
  const logits = support.map((sum, label) => sum + overview.bias[label]);
  const [best, second] = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
  const odds = logits.map((logit) => Math.exp((logit - logits[best]) / overview.temperature));
  const total = odds.reduce((a, b) => a + b);
  return {
    logits, best, second, chance: (label) => odds[label] / total,
    empty: kept.length + picture.more === 0, biasDecides: support.some((sum) => sum > support[best]),
  };
}

const splitOf = (picture) => (picture.held_out ? "validation" : "train");
const presenceOf = (picture, concept) => picture.above_cut.find(([above]) => above === concept)?.[2] ?? null;
const isListed = (weight) => (overview.whole ? Math.abs(weight) >= data.least_weight : weight !== 0);

// A picture's concepts with what each adds to one class, the most first.
const contributions = (picture, label) => picture.codes
  .map(([concept, code]) => ({ concept, code, value: isListed(weightsOf(concept)[label]) ? code * weightsOf(concept)[label] : 0 }))
  .sort((a, b) => b.value - a.value);

// It opens with the same map as it shows.
function tile(number, caption, concept = null, refined = true) {
  const { thumbnail, name } = pictures[number];
  return make("button", { class: "tile", title: name, click: () => openPage(explanation(number, concept, refined)) },
    frame(thumbnail, name, mapOf(number, concept, refined)), caption);
}

function explanation(number, mapped = null, refined = true) {
  const [picture, off] = [pictures[number], new Set()];
  const [first, account, view] = [classify(picture), make("div"), make("div", { class: "view" })];
  const answer = make("div", { "aria-live": "polite" });
  const switches = new Map(picture.codes.map(([concept]) => [concept, make("input", {
    type: "checkbox", checked: "", "aria-label": data.concepts[concept],
    change: (event) => { off.delete(concept) || off.add(concept); draw(); event.target.focus({ preventScroll: true }); },
  })]));
  const closeUps = new Map(picture.codes.filter(([concept]) => mapOf(number, concept)).map(([concept]) => [concept, make("button", {
    class: "where", "aria-label": `Show where: ${data.concepts[concept]}`, title: "Show where",
    click: (event) => showMap(event.currentTarget.ariaPressed === "true" ? null : concept),
  }, closeUp(picture.thumbnail, mapOf(number, concept)))]));

  function showMap(concept, isRefined = true) {
    const map = mapOf(number, concept, isRefined);
    closeUps.forEach((button, own) => { button.ariaPressed = isRefined && own === concept; });
    view.replaceChildren(...present([
      picture.thumbnail && frame(picture.thumbnail, picture.name, map),
      map && make("small", { class: "outlined" }, "Outlined: ", make("strong", {}, data.concepts[concept]), !isRefined && ", before refinement"),
    ]));
  }

  function draw() {
    const { best, second, chance, empty, biasDecides } = classify(picture, off);
    const [right, name] = [best === picture.label, data.classes[best]];
    const rival = right ? second : picture.label;
    const note = (words, look = "quiet") => make("p", { class: `note ${look}` }, words);
    answer.replaceChildren(...present([
      make("p", { class: "answer" }, make("strong", { class: empty ? "quiet" : right ? "" : "wrong" }, name), " ", make("span", {}, percent(chance(best)))),
      note(`${right ? "Right. Next is" : "Wrong. Its label is"} ${data.classes[rival]} (${percent(chance(rival))}).`
        + (off.size ? ` With every concept: ${data.classes[first.best]} (${percent(first.chance(first.best))}).` : "")),
      empty ? note("Only a guess: no concept is present, so there is no evidence for any class.", "callout warn")
        : biasDecides && note("The bias decides here, not the concepts.", "callout warn"),
      picture.unfamiliar && note("Unfamiliar: this is unlike the training images.", "callout warn"),
    ]));

    const parts = contributions(picture, best);
    const [bias, rest] = [overview.bias[best], unpack(picture.rest)[best]];
    const longest = Math.max(...[bias, rest, ...parts.map((part) => part.value)].map(Math.abs));
    const line = ({ concept, code, value }) => {
      const presence = presenceOf(picture, concept);
      return bar([conceptName(concept, best), code < 0 && " (scores below zero)", presence !== null && [" ", make("span", { class: "presence" }, `${likely(presence)} present`)]],
        value, longest, {
          format: signed, before: [switches.get(concept), closeUps.get(concept) ?? null], look: off.has(concept) ? "neutral off" : "",
          after: value !== 0 && crops(concept, closeUps.has(concept) ? "This part looks like" : "Looks like"),
        });
    };
    const group = (heading, chosen, look = "") => chosen.length > 0 && [make("h4", {}, heading), make("ul", { class: `bars ${look}` }, chosen.map(line))];
    account.replaceChildren(...present([
      group(`Reasons for ${name}`, parts.filter((part) => part.value > 0)),
      group("Against it", parts.filter((part) => part.value < 0)),
      group(`Present, but not in the rule for ${name}`, parts.filter((part) => part.value === 0), "brief"),
      picture.more > 0 && note(`${count(picture.more)} smaller concepts add ${signed(rest)}.`),
      Math.abs(bias) >= data.least_weight && note(`The bias adds ${signed(bias)}.`),
    ]));
  }

  draw();
  showMap(mapped ?? contributions(picture, first.best)[0]?.concept, refined);
  return make("div", { class: picture.thumbnail ? "case" : "case bare" },
    make("div", {}, view, make("small", { class: "source" }, `${picture.name} (${splitOf(picture)})`)),
    make("div", {}, answer, account),
    overview.whole && arithmetic(picture));
}

// An image and its explanation, with a switch for each concept.
const { overview } = data;
const { cases } = overview;
const mapOf = (image, concept, refined = true) => (refined ? image.maps : image.maps_before)[concept] ?? null;
const splitOf = (image) => (image.held_out ? "validation" : "train");

// A number for each class, from either form of `ClassValues` in gallery.py.
function unpack(values) {
  if (!Array.isArray(values)) return data.classes.map((_, label) => values[label] ?? 0);
  const view = new DataView(bytes(values[1]).buffer);
  return data.classes.map((_, label) => values[0] * view.getInt16(2 * label, true));
}

const unpacked = new Map();
const weightsOf = (concept) => unpacked.get(concept) ?? unpacked.set(concept, unpack(overview.weights[concept])).get(concept);

// The `Explanation` of explanation.py, with the concepts in `off` corrected to absent.
// Those keep their roles, so that a switch does not move when it is clicked.
function explain(image, off = new Set()) {
  const support = unpack(image.rest);
  const kept = image.codes.filter(([concept]) => !off.has(concept));
  for (const [concept, code] of kept) weightsOf(concept).forEach((weight, label) => { support[label] += code * weight; });
  const logits = support.map((sum, label) => sum + overview.bias[label]);
  const [best, second] = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
  const odds = logits.map((logit) => Math.exp((logit - logits[best]) / overview.temperature));
  const total = odds.reduce((a, b) => a + b);
  const parts = image.codes.map(([concept, code, presence]) => ({ concept, code, presence, value: code * weightsOf(concept)[best] }))
    .sort((a, b) => b.value - a.value);
  const reasons = parts.filter(({ code, value }) => code > 0 && value > 0).slice(0, data.most_reasons);
  for (const part of parts) {
    const lesser = part.code < 0 ? "absent" : part.value > 0 ? "support" : part.value < 0 ? "against" : "unused";
    part.role = reasons.includes(part) ? "reason" : lesser;
  }
  const empty = !image.more && kept.every(([, code]) => code < 0);
  const cautions = [image.unfamiliar && "unfamiliar", empty ? "no_concept" : support.some((sum) => sum > support[best]) && "bias_decides"];
  return { logits, best, second, parts, reasons, kept, empty, chance: (label) => odds[label] / total, cautions: present(cautions) };
}

// It opens with the same map as it shows.
const tile = (image, caption, concept, refined = true) => make("button",
  { class: "tile", title: image.name, click: () => openPage(caseView(image, concept, refined)) },
  frame(image.thumbnail, image.name, mapOf(image, concept, refined)), caption);

function caseView(image, mapped = null, refined = true) {
  const [off, first] = [new Set(), explain(image)];
  const [account, view, working] = [make("div"), make("div", { class: "view" }), make("div")];
  const prediction = make("div", { "aria-live": "polite" });
  const steps = make("details", { class: "arithmetic", toggle: draw }, make("summary", {}, "The arithmetic"), working);
  const switches = new Map(image.codes.map(([concept]) => [concept, make("input", {
    type: "checkbox", checked: "", "aria-label": data.concepts[concept],
    change: (event) => { off.delete(concept) || off.add(concept); draw(); event.target.focus({ preventScroll: true }); },
  })]));
  const closeUps = new Map(image.codes.filter(([concept, code]) => code > 0 && mapOf(image, concept)).map(([concept]) => [concept, make("button", {
    class: "where", "aria-label": `Show where: ${data.concepts[concept]}`, title: "Show where",
    click: (event) => showMap(event.currentTarget.ariaPressed === "true" ? null : concept),
  }, closeUp(image.thumbnail, mapOf(image, concept)))]));

  function showMap(concept, isRefined = true) {
    const map = mapOf(image, concept, isRefined);
    closeUps.forEach((button, own) => { button.ariaPressed = isRefined && own === concept; });
    view.replaceChildren(...present([
      image.thumbnail && frame(image.thumbnail, image.name, map),
      map && make("small", { class: "outlined" }, "Outlined: ", make("strong", {}, data.concepts[concept]), !isRefined && ", before training"),
    ]));
  }

  function draw() {
    const why = explain(image, off);
    const { best, chance, parts } = why;
    const [right, name] = [best === image.label, data.classes[best]];
    const rival = right ? why.second : image.label;
    const note = (words, look = "quiet") => make("p", { class: `note ${look}` }, words);
    prediction.replaceChildren(
      make("p", { class: "answer" }, make("strong", { class: why.empty ? "quiet" : right ? "" : "wrong" }, name), " ", make("span", {}, percent(chance(best)))),
      note(`${right ? "Right. The next likeliest class is" : "Wrong. Its label is"} ${data.classes[rival]} (${percent(chance(rival))}).`
        + (off.size ? ` With every concept, it is ${data.classes[first.best]} (${percent(first.chance(first.best))}).` : "")),
      ...why.cautions.map((caution) => note(data.cautions[caution], "callout warn")));

    const [bias, rest] = [overview.bias[best], unpack(image.rest)[best]];
    const longest = Math.max(...[bias, rest, ...parts.map((part) => part.value)].map(Math.abs));
    const line = ({ concept, presence, value, role }) => bar(
      [conceptName(concept, best), presence !== null && [" ", make("span", { class: "presence" }, `${likely(presence)} likely`)]], value, longest, {
        format: signed, before: [switches.get(concept), closeUps.get(concept) ?? null], look: off.has(concept) ? "neutral off" : role === "absent" ? "neutral" : "",
        after: role === "reason" && crops(concept, closeUps.has(concept) ? "This part looks like" : "Looks like"),
      });
    const headings = {
      reason: `Reasons for ${name}`, support: `Other concepts for ${name}`, against: `Against ${name}`, absent: "Absent (scored below zero)",
      unused: `Found, but not in the rule for ${name}`,
    };
    account.replaceChildren(...present([
      Object.entries(headings).map(([role, heading]) => parts.some((part) => part.role === role) && [
        make("h4", {}, heading),
        make("ul", { class: role === "unused" ? "bars brief" : "bars" }, parts.filter((part) => part.role === role).map(line)),
      ]),
      image.more > 0 && note(`${count(image.more)} smaller concepts add ${signed(rest)}.`),
      Math.abs(bias) >= data.least_weight && note(`The class's bias, a constant, adds ${signed(bias)}.`),
    ]));
    if (steps.open) working.replaceChildren(...present(arithmetic(image, why, off)));
  }

  draw();
  showMap(mapped ?? first.reasons[0]?.concept, refined);
  return make("div", { class: image.thumbnail ? "case" : "case bare" },
    make("div", {}, view, make("small", { class: "source" }, `${image.name} (used for ${image.held_out ? "validation" : "training"})`)),
    make("div", {}, prediction, account),
    overview.whole && steps);
}

// The steps of formula.html, with one image's numbers.
const precise = (value) => String(+value.toPrecision(5)).replace("-", "−");
const hasPresence = Object.keys(overview.widths).length > 0;
const conceptColumns = [
  ["concept", ([concept]) => data.concepts[concept]],
  ["cut", ([concept]) => overview.cuts[concept], precise],
  ...(hasPresence ? [["width", ([concept]) => overview.widths[concept], precise]] : []),
];

function arithmetic(image, { logits, chance, kept }, off) {
  const [codes, rest] = [new Map(kept), unpack(image.rest)];
  const terms = (label) => kept.filter(([concept]) => weightsOf(concept)[label])
    .map(([concept, code]) => `${fixed(3)(code)} × ${fixed(3)(weightsOf(concept)[label])}`);
  const sum = (label) => [fixed(3)(overview.bias[label]), ...terms(label), ...(rest[label] ? [fixed(3)(rest[label])] : [])].join(" + ");
  return [
    image.above_cut.length > 0 && make("div", { class: "scores" }, table(image.above_cut, [
      ...conceptColumns,
      ["score", ([, score]) => score, precise],
      ...(hasPresence ? [["log odds", ([concept, score]) => (score - overview.cuts[concept]) / overview.widths[concept], fixed(3)]] : []),
      ["evidence", ([concept]) => codes.get(concept) ?? 0, fixed(3)],
    ], { pageSize: 25 })),
    off.size > 0 && make("small", {}, "A concept that is switched off has no evidence, and no other takes its place."),
    make("div", { class: "totals" }, table([...logits.keys()].sort((a, b) => logits[b] - logits[a]), [
      ["class", (label) => data.classes[label]],
      ["bias + evidence × weight", sum],
      ["total", (label) => logits[label], fixed(3)],
      ["probability", chance, percent],
    ], { pageSize: 5 })),
    make("small", {}, "Probabilities are in proportion to e", make("sup", {}, `total / ${+overview.temperature.toPrecision(4)}`), "."),
  ];
}

fill("cut-table", table(Object.entries(overview.cuts), conceptColumns));

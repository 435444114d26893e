// A picture and its explanation. The page runs the model's linear head itself.
const { overview } = data;
const { pictures } = overview;
const [OUTLINE, SHADE] = [[255, 176, 0, 255], [8, 14, 40, 70]];
const maps = new Map(overview.maps.map((map) => [`${map.picture} ${map.concept} ${map.refined}`, map]));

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
  const kept = picture.scores.filter(([concept]) => !off.has(concept));
  for (const [concept, score] of kept) weightsOf(concept).forEach((weight, label) => { support[label] += score * weight; });
  const logits = support.map((sum, label) => sum + overview.bias[label]);
  const [best, second] = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
  const odds = logits.map((logit) => Math.exp((logit - logits[best]) / overview.temperature));
  const total = odds.reduce((a, b) => a + b);
  return {
    best, second, chance: (label) => odds[label] / total,
    biasDecides: kept.length + picture.more === 0 || support.some((sum) => sum > support[best]),
  };
}

// Outlines the region of a map and dims the rest, as `shaded` in regions.py does.
function shade(map, image) {
  const cells = bytes(map.heat);
  const grid = make("canvas", { width: map.columns, height: cells.length / map.columns });
  const coarse = new ImageData(grid.width, grid.height);
  cells.forEach((heat, cell) => coarse.data.set([heat, 0, 0, 255], 4 * cell));
  grid.getContext("2d").putImageData(coarse, 0, 0);
  const canvas = make("canvas", { width: 1, height: 1, "aria-hidden": true });
  image.addEventListener("load", () => {
    const zoom = 320 / Math.max(image.naturalWidth, image.naturalHeight);
    const [width, height] = [image.naturalWidth, image.naturalHeight].map((side) => Math.ceil(zoom * side));
    const context = Object.assign(canvas, { width, height }).getContext("2d");
    context.imageSmoothingQuality = "high";
    context.drawImage(grid, 0, 0, width, height);
    const [smooth, drawn] = [context.getImageData(0, 0, width, height).data, new ImageData(width, height)];
    const around = [[4, 0], [-4, 0], [0, 4], [0, -4], [3, 3], [3, -3], [-3, 3], [-3, -3]];
    const hot = (x, y) => x >= 0 && x < width && smooth[4 * (y * width + x)] > 127;
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) {
        if (!hot(x, y)) drawn.data.set(around.some(([dx, dy]) => hot(x + dx, y + dy)) ? OUTLINE : SHADE, 4 * (y * width + x));
      }
    }
    context.putImageData(drawn, 0, 0);
  });
  return canvas;
}

function pictureFrame(picture, map = null) {
  if (!picture.thumbnail) return make("span", { class: "frame nameless" }, picture.name);
  const image = make("img", { src: picture.thumbnail, alt: picture.name });
  return make("span", { class: "frame" }, image, map && shade(map, image));
}

const splitOf = (picture) => (picture.held_out ? "validation" : "train");

function tile(number, caption, map = null) {
  const picture = pictures[number];
  return make("button", { class: "tile", title: picture.name, click: () => openPage(explanation(number)) }, pictureFrame(picture, map), caption);
}

function explanation(number) {
  const [picture, off] = [pictures[number], new Set()];
  const [first, account] = [classify(picture), make("div")];
  const answer = make("div", { "aria-live": "polite" });
  const switches = new Map(picture.scores.map(([concept]) => [concept, make("input", {
    type: "checkbox", checked: "", "aria-label": data.concepts[concept],
    change: (event) => { off.delete(concept) || off.add(concept); draw(); event.target.focus({ preventScroll: true }); },
  })]));

  function draw() {
    const { best, second, chance, biasDecides } = classify(picture, off);
    const right = best === picture.label;
    const rival = right ? second : picture.label;
    const note = (words, look = "quiet") => make("p", { class: `note ${look}` }, words);
    answer.replaceChildren(...present([
      make("p", { class: "answer" }, make("strong", { class: right ? "" : "wrong" }, data.classes[best]), " ", make("span", {}, percent(chance(best)))),
      note(`${right ? "Right. Next is" : "Wrong. Its label is"} ${data.classes[rival]} (${percent(chance(rival))}).`
        + (off.size ? ` With every concept: ${data.classes[first.best]} (${percent(first.chance(first.best))}).` : "")),
      biasDecides && note("The bias decides here, not the concepts.", "callout warn"),
      picture.unfamiliar && note("Unfamiliar: this is unlike the training images.", "callout warn"),
    ]));

    const parts = picture.scores.map(([concept, score]) => ({ concept, score, value: score * weightsOf(concept)[best] }))
      .sort((a, b) => b.value - a.value);
    const [bias, rest] = [overview.bias[best], unpack(picture.rest)[best]];
    const longest = Math.max(...[bias, rest, ...parts.map((part) => part.value)].map(Math.abs));
    const line = ({ concept, score, value }) => bar(
      [conceptLink(concept), score < 0 && " (scores below zero)"], value, longest,
      { format: signed, before: switches.get(concept), look: off.has(concept) ? "neutral off" : "" });
    const group = (heading, chosen, look = "") => chosen.length > 0 && [make("h4", {}, heading), make("ul", { class: `bars ${look}` }, chosen.map(line))];
    account.replaceChildren(...present([
      group(`Reasons for ${data.classes[best]}`, parts.filter((part) => part.value > 0)),
      group("Against it", parts.filter((part) => part.value < 0)),
      group(`Present, but not in the rule for ${data.classes[best]}`, parts.filter((part) => part.value === 0), "brief"),
      parts.length === 0 && note("No concept is present."),
      picture.more > 0 && note(`${count(picture.more)} smaller concepts add ${signed(rest)}.`),
      bias !== 0 && note(`The bias adds ${signed(bias)}.`),
    ]));
  }

  draw();
  return make("div", { class: picture.thumbnail ? "case" : "case bare" },
    make("div", {}, picture.thumbnail && pictureFrame(picture), make("small", { class: "source" }, `${picture.name} (${splitOf(picture)})`)),
    make("div", {}, answer, account));
}

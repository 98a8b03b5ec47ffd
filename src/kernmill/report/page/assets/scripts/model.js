// Unpacks the page's data, and links variants, tunings and shapes to each other.

const REFUSED = 0;
const PALETTE_SIZE = 10;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const least = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const greatest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const geometricMean = (numbers) => Math.exp(sum(numbers.map(Math.log)) / numbers.length);
const ascending = (numbers) => numbers.toSorted((a, b) => a - b);
const distinct = (items) => [...new Set(items)];

// At most `limit` of the items, evenly spread, with the first and the last.
function thinOut(items, limit) {
  if (items.length <= limit) return items;
  const step = (items.length - 1) / (limit - 1);
  return Array.from({ length: limit }, (_, i) => items[Math.round(i * step)]);
}

function unpackVariants({ count, columns }) {
  const fields = Object.entries(columns);
  return Array.from({ length: count }, (_, index) => {
    const variant = { entries: [], wins: 0, speed: null, stale: false };
    for (const [name, { values, picks }] of fields) variant[name] = values[picks[index]];
    return variant;
  });
}

// An entry is one variant in one tuning. Its `us` has a hole for each shape that was not timed.
function unpackEntry(tuning, [row, stale, ...times]) {
  const entry = { tuning, variant: variants[row], stale: Boolean(stale), us: [], wins: 0 };
  for (let i = 0; i < times.length; i += 2) {
    const shape = tuning.shapes[times[i]];
    const us = (entry.us[shape.index] = times[i + 1]);
    if (us === REFUSED) continue;
    shape.timed += 1;
    if (us < shape.leastTime) [shape.fastest, shape.leastTime] = [entry, us];
  }
  return entry;
}

// 1 for the fastest variant at this shape; null if this one has no time there.
const relativeSpeed = (entry, shape) =>
  entry?.us[shape.index] ? shape.leastTime / entry.us[shape.index] : null;

function meanSpeed(entry, shapes) {
  const speeds = shapes.map((shape) => relativeSpeed(entry, shape)).filter(Boolean);
  return speeds.length ? geometricMean(speeds) : null;
}

// A tree's splits and leaves, in order. A leaf is a list of variants' ids.
const nodesOf = (node) =>
  Array.isArray(node) ? [node] : [node, ...nodesOf(node.then), ...nodesOf(node.else)];

// Winners and the trees' first choices get a letter and a colour, which all charts share.
// Letters follow the shapes, from small to large.
function assignMarks(tuning) {
  const winners = tuning.shapes.flatMap((shape) => shape.winner?.variant.id ?? []);
  const leaves = tuning.trees.flatMap((tree) => nodesOf(tree.root)).filter(Array.isArray);
  const chosen = leaves.flatMap((leaf) => leaf.slice(0, 1));
  const letter = (i) => String.fromCharCode(65 + (i % 26)) + (i < 26 ? "" : Math.floor(i / 26));
  // Colours go to the trees' choices first, so that they do not repeat among a map's regions.
  const byColour = distinct([...chosen, ...winners]);
  const colour = (id) => `var(--series-${byColour.indexOf(id) % PALETTE_SIZE})`;
  const mark = (id, i) => [id, { letter: letter(i), colour: colour(id) }];
  tuning.marks = new Map(distinct([...winners, ...chosen]).map(mark));
  tuning.marked = [...tuning.marks.keys()].flatMap((id) => tuning.byId.get(id) ?? []);
}

const NO_MARK = { letter: "·", colour: "var(--series-other)" };
const markOf = (tuning, id) => tuning.marks.get(id) ?? NO_MARK;

function linkTuning(tuning) {
  tuning.shapes.forEach((shape, index) =>
    Object.assign(shape, { index, timed: 0, leastTime: Infinity }),
  );
  tuning.entries = tuning.entries.map((packed) => unpackEntry(tuning, packed));
  tuning.byId = new Map(tuning.entries.map((entry) => [entry.variant.id, entry]));
  for (const shape of tuning.shapes) {
    const recorded = tuning.byId.get(shape.winnerId);
    shape.winner = recorded?.us[shape.index] ? recorded : shape.fastest;
    shape.time = shape.winner?.us[shape.index];
    if (shape.winner) shape.winner.wins += 1;
  }
  for (const entry of tuning.entries) {
    const { variant } = entry;
    entry.speed = meanSpeed(entry, tuning.shapes);
    variant.entries.push(entry);
    variant.wins += entry.wins;
    variant.stale ||= entry.stale;
    if (entry.speed > variant.speed) variant.speed = entry.speed;
  }
  assignMarks(tuning);
  return tuning;
}

// Texts are stored split at their variant's id.
const textOf = (variant, pieces) => pieces.join(variant.id);
const findVariant = (kernel, id) => kernels.get(kernel)?.find((variant) => variant.id === id);

const data = JSON.parse(document.getElementById("data").textContent);
const variants = unpackVariants(data.variants);
const kernels = Map.groupBy(variants, (variant) => variant.kernel);
const tunings = data.tunings.map(linkTuning);

// Chooses a tuning and a shape, and lays out their charts. The choice is kept in the URL.

const FACETS = [
  ["Kernel", (tuning) => tuning.kernel],
  ["Device", deviceText],
  ["Flavor", (tuning) => pairsText(tuning.flavor)],
];

const facetsOf = (tuning) => FACETS.map(([, facetOf]) => facetOf(tuning));
const fastestTuning = (some) => some.reduce((a, b) => (b.bestRate > a.bestRate ? b : a));

// Narrows by each facet in turn: to exact matches, else to partial ones, else not at all.
function nearestTuning(wanted) {
  let candidates = tunings;
  FACETS.forEach(([, facetOf], i) => {
    const equal = candidates.filter((tuning) => facetOf(tuning) === wanted[i]);
    const alike = candidates.filter((tuning) => wanted[i] && facetOf(tuning).includes(wanted[i]));
    candidates = [equal, alike, candidates].find((each) => each.length);
  });
  return fastestTuning(candidates);
}

function facetChoosers(tuning) {
  const current = facetsOf(tuning);
  let candidates = tunings;
  return FACETS.map(([name, facetOf], i) => {
    const labels = distinct(candidates.map(facetOf));
    candidates = candidates.filter((each) => facetOf(each) === current[i]);
    const choose = (chosen) => chooseTuning(current.with(i, labels[chosen]));
    return labels.some(Boolean) && chooser(name, labels, labels.indexOf(current[i]), choose);
  });
}

function tuningCards(view) {
  const { tuning } = view;
  const maps = tuning.trees.map((tree) => mapCard(view, tree)).filter(Boolean);
  const trees = tuning.trees.map((tree) => treeCard(view, tree));
  if (!tuning.shapes.length) {
    return [
      gap("No record holds the timings behind this tree. Run `kernmill tune`."),
      html("div.pair", maps, trees),
    ];
  }
  const noTree = gap(
    "The bundle has no dispatch tree for this device and flavor. Run `kernmill` to build one from the record.",
  );
  const [first, ...rest] = [...maps, rankingCard(view), ...trees];
  return [
    html("div.pair", rooflineCard(view), first),
    html("div.card", legend(tuning)),
    winnersCard(view),
    tunablesCard(view),
    trees.length ? html("div.pair", rest) : noTree,
  ];
}

const performanceBody = html("div.stack");

function showTuning(tuning, shape = null) {
  const toggleShape = (other) => showTuning(tuning, other === shape ? null : other);
  const labels = ["All shapes", ...tuning.shapes.map(shapeText)];
  const chooseShape = (i) => showTuning(tuning, tuning.shapes[i - 1]);
  const shapeMenu = labelledMenu("Shape", labels, shape ? shape.index + 1 : 0, chooseShape);
  const controls = html("div.controls", facetChoosers(tuning), shapeMenu);
  tooltip.hidden = true;
  refill(performanceBody, controls, tuningCards({ tuning, shape, toggleShape }));
}

function chooseTuning(wanted) {
  const tuning = nearestTuning(wanted);
  const query = new URLSearchParams(location.search);
  for (const [name, facetOf] of FACETS) query.set(name.toLowerCase(), facetOf(tuning));
  showTuning(tuning);
  try {
    history.replaceState(null, "", `?${query}${location.hash}`);
  } catch {
    // A sandboxed frame, as in some CI viewers, may not change its address.
  }
}

function performanceSection() {
  if (!tunings.length) {
    return gap(
      "Nothing is timed yet. Run `kernmill tune` for a roofline, each tunable's effect, and which variant wins where.",
    );
  }
  const query = new URLSearchParams(location.search);
  showTuning(nearestTuning(FACETS.map(([name]) => query.get(name.toLowerCase()))));
  return performanceBody;
}

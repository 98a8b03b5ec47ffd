// Chooses a contest and a shape, and lays out their charts. The address keeps the choice.

const FACETS = [
  ["Kernel", (contest) => contest.kernel],
  ["Device", deviceText],
  ["Flavor", (contest) => pairsText(contest.flavor)],
];

const fastestContest = (some) => some.reduce((a, b) => (b.bestRate > a.bestRate ? b : a), some[0]);

// Keeps to each wanted facet in turn, as far as some contest has it or a part of it.
function nearestContest(wanted) {
  let candidates = contests;
  FACETS.forEach(([, facetOf], i) => {
    const equal = candidates.filter((contest) => facetOf(contest) === wanted[i]);
    const alike = candidates.filter((contest) => wanted[i] && facetOf(contest).includes(wanted[i]));
    candidates = [equal, alike, candidates].find((each) => each.length);
  });
  return fastestContest(candidates);
}

function facetChoosers(contest) {
  const current = FACETS.map(([, facetOf]) => facetOf(contest));
  let candidates = contests;
  return FACETS.map(([name, facetOf], i) => {
    const labels = distinct(candidates.map(facetOf));
    candidates = candidates.filter((each) => facetOf(each) === current[i]);
    const choose = (chosen) =>
      chooseContest(current.map((old, j) => (j === i ? labels[chosen] : old)));
    return labels.some(Boolean) && chooser(name, labels, labels.indexOf(current[i]), choose);
  });
}

function contestCards(view) {
  const { contest } = view;
  const maps = contest.trees.map((tree) => mapCard(view, tree)).filter(Boolean);
  const trees = contest.trees.map((tree) => treeCard(view, tree));
  if (!contest.shapes.length) {
    return [
      gap("No record holds the timings behind this tree. Run `kernmill tune`."),
      html("div.pair", {}, maps, trees),
    ];
  }
  const noTree = gap(
    "The bundle has no dispatch tree for this device and flavor. Run `kernmill` to build one from the record.",
  );
  const [first, ...rest] = [...maps, rankingCard(view), ...trees];
  return [
    html("div.pair", {}, rooflineCard(view), first),
    html("div.card", {}, legend(contest)),
    winnersCard(view),
    tunablesCard(view),
    trees.length ? html("div.pair", {}, rest) : noTree,
  ];
}

const performanceBody = html("div.stack");

function showContest(contest, shape = null) {
  const view = {
    contest,
    shape,
    toggleShape: (other) => showContest(contest, other === shape ? null : other),
  };
  const labels = ["All shapes", ...contest.shapes.map(shapeText)];
  const shapeMenu = menu("Shape", labels, shape ? shape.index + 1 : 0, (i) =>
    showContest(contest, contest.shapes[i - 1]),
  );
  const controls = html(
    "div.controls",
    {},
    facetChoosers(contest),
    html("label.chooser", {}, muted("Shape"), shapeMenu),
  );
  tooltip.hidden = true;
  refill(performanceBody, controls, contestCards(view));
}

function chooseContest(wanted) {
  const contest = nearestContest(wanted);
  const query = new URLSearchParams(location.search);
  for (const [name, facetOf] of FACETS) query.set(name.toLowerCase(), facetOf(contest));
  showContest(contest);
  try {
    history.replaceState(null, "", `?${query}${location.hash}`);
  } catch {
    // A sandboxed frame, as in some CI viewers, may not change its address.
  }
}

function performanceSection() {
  if (!contests.length) {
    return gap(
      "Nothing is timed yet. Run `kernmill tune` for a roofline, each tunable's effect, and which variant wins where.",
    );
  }
  const query = new URLSearchParams(location.search);
  showContest(nearestContest(FACETS.map(([name]) => query.get(name.toLowerCase()))));
  return performanceBody;
}

// A dispatch tree as a map. Its axes are sizes that the tree splits on, so each leaf is a rectangle.

// `point` gives the value of each of the tree's sizes.
function leafAt(tree, point) {
  let node = tree.root;
  while (!Array.isArray(node))
    node = point[tree.sizes.indexOf(node.size)] < node.below ? node.then : node.else;
  return node;
}

const thresholdsOf = (root, size) =>
  nodesOf(root).flatMap((node) => (node.size === size ? node.below : []));

// The leaves that can be reached along `axes` while the other sizes stay as in `held`.
function regionsOf(tree, axes, held) {
  const walk = (node, ranges) => {
    if (ranges.some(([low, high]) => low >= high)) return [];
    if (Array.isArray(node)) return [{ leaf: node, ranges }];
    const size = tree.sizes.indexOf(node.size);
    const axis = axes.indexOf(size);
    if (axis < 0) return walk(held[size] < node.below ? node.then : node.else, ranges);
    const [low, high] = ranges[axis];
    return [
      ...walk(node.then, ranges.with(axis, [low, Math.min(high, node.below)])),
      ...walk(node.else, ranges.with(axis, [Math.max(low, node.below), high])),
    ];
  };
  const unbounded = [0, Infinity];
  return walk(tree.root, [unbounded, unbounded]);
}

function sizeLabel(value) {
  const step = Math.max(0, Math.min(5, Math.floor(Math.log2(value) / 10)));
  const prefix = ["", "Ki", "Mi", "Gi", "Ti", "Pi"][step];
  return value < 10000 ? String(value) : `${value / 1024 ** step}${prefix}`;
}

function regionView(tuning, { leaf, ranges }, x, y) {
  const [left, right] = ranges[0].map(x);
  const [bottom, top] = y ? ranges[1].map(y) : UP;
  const { letter, colour } = markOf(tuning, leaf[0]);
  const describe = () => leaf.map((id, i) => (i ? `else ${id}` : id));
  return svg(
    "g.region",
    { style: { "--colour": colour }, ...withTooltip(describe) },
    svg("rect", { x: left, y: top, width: right - left, height: bottom - top, rx: 4 }),
    right - left > 26 && bottom - top > 26 && svg("text", { x: left + 8, y: top + 20 }, letter),
  );
}

function regionMap(view, tree, axes) {
  const { tuning } = view;
  const pointOf = (shape) => tree.points[shape.index];
  const placed = tuning.shapes.filter((shape) => shape.winner && !pointOf(shape).includes(null));
  const valuesOf = (size) => [
    ...thresholdsOf(tree.root, tree.sizes[size]),
    ...placed.map((shape) => pointOf(shape)[size]),
  ];
  const axisOf = (size, extent) => {
    const scale = scaleAround(valuesOf(size), 2, extent);
    const powers = ticks(scale, 2).filter((value) => value >= 1);
    return { scale, ticks: powers, label: sizeLabel, title: clip(tree.sizes[size], 50) };
  };
  const x = axisOf(axes[0], ACROSS);
  const y = axes.length > 1 ? axisOf(axes[1], UP) : null;

  const liesIn = (held) => (shape) => {
    const moved = pointOf(shape).map((value, size) => (axes.includes(size) ? value : held[size]));
    return leafAt(tree, moved) === leafAt(tree, pointOf(shape));
  };
  // With more than two sizes the map is a slice: through the shape in focus, or the one that shows most.
  const anchors = placed.includes(view.shape) ? [view.shape] : thinOut(placed, 40);
  const coverage = anchors.map((shape) => placed.filter(liesIn(pointOf(shape))).length);
  const anchor = anchors[coverage.indexOf(greatest(coverage))];
  const held = anchor ? pointOf(anchor) : tree.sizes.map((_, size) => valuesOf(size)[0]);

  const point = (shape) => {
    const [across, up] = axes.map((size) => pointOf(shape)[size]);
    const scattered = PLOT.top + 50 + ((shape.index * 0.618) % 1) * (PLOT.bottom - PLOT.top - 80);
    const classes = when(!liesIn(held)(shape), "elsewhere");
    return shapePoint(view, shape, x.scale(across), y ? y.scale(up) : scattered, classes);
  };
  const regions = regionsOf(tree, axes, held).map((region) =>
    regionView(tuning, region, x.scale, y?.scale),
  );
  const fixed = tree.sizes.flatMap((text, size) =>
    axes.includes(size) ? [] : `${text} = ${exact(held[size])}`,
  );
  const footnote = fixed.length
    ? `Splits on other sizes are taken as for ${fixed.join(", ")}. Faint shapes go another way; click one to follow it.`
    : "Where a point's letter differs from its region's, the tree does not pick the winner.";
  return [
    plot("Map of the dispatch tree", x, y, regions, thinOut(placed, MAX_POINTS).map(point)),
    html("p.footnote", footnote),
  ];
}

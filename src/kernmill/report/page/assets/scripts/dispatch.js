// How the bundle chooses a variant for a call: its tree, as text and as a map.

function leafView(tuning, leaf) {
  const link = (id, label) => {
    const variant = findVariant(tuning.kernel, id);
    return variant ? variantLink(variant, label) : html("span.mono", { title: id }, label);
  };
  if (!leaf.length) return muted("no variant");
  const [first, ...fallbacks] = leaf;
  const fallback = (id) => [" ", link(id, tuning.marks.get(id)?.letter ?? "other")];
  const rest = muted("then", fallbacks.slice(0, 6).map(fallback), fallbacks.length > 6 && " …");
  return html("span.leaf", markBadge(tuning, first), link(first, first), leaf.length > 1 && rest);
}

// A split on an option's value is stored as `(option == value) < 1`.
function conditionText({ size, below }, sign) {
  if (!/^\w+ == /.test(size)) return `${size} ${sign} ${exact(below)}`;
  return sign === "<" ? size.replace("==", "≠") : size.replace("==", "=");
}

function nodeView(tuning, node, focusedLeaf) {
  if (Array.isArray(node)) return leafView(tuning, node);
  const branch = (sign, child) => {
    const condition = code(conditionText(node, sign));
    const classes = when(Array.isArray(child), "end") + when(child === focusedLeaf, "focused");
    return html(`li${classes}`, condition, nodeView(tuning, child, focusedLeaf));
  };
  return html("ul", branch("<", node.then), branch("≥", node.else));
}

// The leaf that a tuned shape reaches; null if one of the tree's sizes has no value there.
function leafOfShape(tree, shape) {
  const point = tree.points[shape.index];
  return point.includes(null) ? null : leafAt(tree, point);
}

// What following the tree costs against always running the fastest variant.
function treeSummary(tuning, tree) {
  const speedAt = (shape) => {
    const accepts = (id) => tuning.byId.get(id)?.us[shape.index] !== REFUSED;
    return relativeSpeed(tuning.byId.get(leafOfShape(tree, shape)?.find(accepts)), shape);
  };
  const speeds = tuning.shapes.map(speedAt).filter(Boolean);
  if (!speeds.length) return "";
  const [mean, worst] = [geometricMean(speeds), least(speeds)].map(percent);
  return ` On ${count(speeds.length, "timed shape")} its choice runs at ${mean} of the fastest, and ${worst} at worst.`;
}

function treeCard({ tuning, shape }, tree) {
  const caption = `For ${tree.targets.join(", ")}. A call runs its leaf's first variant whose guards hold.`;
  const nodes = nodeView(tuning, tree.root, shape && leafOfShape(tree, shape));
  const summary = treeSummary(tuning, tree);
  return card("dispatch", "Dispatch tree", caption + summary, html("div.tree", nodes));
}

// Null if the tree never splits.
function mapCard(view, tree) {
  if (!tree.sizes.length) return null;
  tree.axes ??= tree.sizes.slice(0, 2).map((_, size) => size);
  const body = html("div");
  const choose = (axis) => (size) => {
    if (tree.axes.includes(size)) tree.axes[1 - axis] = tree.axes[axis];
    tree.axes[axis] = size;
    draw();
  };
  const axisMenu = (name, axis) => labelledMenu(name, tree.sizes, tree.axes[axis], choose(axis));
  const controls = () => html("div.controls", ["Across", "Up"].map(axisMenu));
  const draw = () =>
    refill(body, regionMap(view, tree, tree.axes), tree.sizes.length > 2 && controls());
  draw();
  const caption =
    "Regions show the variant that the bundle tries first for a call of any size. Points are the tuned shapes, marked as their winners.";
  return card("map", "Dispatch map", caption, body);
}

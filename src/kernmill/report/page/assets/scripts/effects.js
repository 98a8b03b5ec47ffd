// Computes each tunable's effect on speed.

// What an implementation's variants can differ in. Targets and hints act as tunables do.
function settingsOf(variant) {
  const settings = new Map(variant.names.map((name, i) => [name, variant.values[i]]));
  return settings.set("(target)", variant.target).set("(hinted)", String(variant.hinted));
}

// The geometric mean, over the shapes, of the best speed that any of the samples has there.
function bestSpeed(samples, shapes) {
  const bestAt = (shape) => greatest(samples.map(({ entry }) => relativeSpeed(entry, shape)));
  const speeds = shapes.map(bestAt).filter(Boolean);
  return { reach: geometricMean(speeds), covered: speeds.length };
}

// A search visits good regions most, so a value's plain mean misleads. This compares only
// variants that differ in nothing else, at shapes where both were timed.
function pairedRatio(samples, baseline, shapes) {
  let [logs, pairs] = [0, 0];
  for (const { entry, rest } of samples) {
    const partner = baseline.get(rest);
    for (const { index } of partner ? shapes : []) {
      if (!entry.us[index] || !partner.us[index]) continue;
      logs += Math.log(partner.us[index] / entry.us[index]);
      pairs += 1;
    }
  }
  return { pairs, ratio: pairs ? Math.exp(logs / pairs) : null };
}

// A sample is {entry, speed, value, rest}; `rest` is equal for those that differ only in `value`.
function effectOf(name, implementation, samples, shapes) {
  const levelOf = ([value, members]) => ({ value, members, ...bestSpeed(members, shapes) });
  const levels = [...Map.groupBy(samples, (sample) => sample.value)].map(levelOf);
  levels.sort((a, b) => b.covered - a.covered || b.reach - a.reach);
  const [best] = levels;
  const baseline = new Map(best.members.map(({ entry, rest }) => [rest, entry]));
  for (const level of levels) Object.assign(level, pairedRatio(level.members, baseline, shapes));
  const ratios = levels.map((level) => level.ratio).filter(Boolean);
  const spread = ratios.length > 1 ? greatest(ratios) / least(ratios) : null;
  return { name, implementation, levels, best, spread };
}

function implementationEffects([implementation, timed], shapes) {
  const settings = timed.map(({ entry }) => settingsOf(entry.variant));
  const names = distinct(settings.flatMap((each) => [...each.keys()]));
  const varied = names.filter((name) => distinct(settings.map((own) => own.get(name))).length > 1);
  const lists = settings.map((each) => varied.map((name) => each.get(name) ?? "(unset)"));
  return varied.map((name, axis) => {
    const samples = timed.map(({ entry, speed }, i) => {
      const rest = lists[i].toSpliced(axis, 1).join("\0");
      return { entry, speed, value: lists[i][axis], rest };
    });
    return effectOf(name, implementation, samples, shapes);
  });
}

// The strongest first.
function tunableEffects(tuning, shapes) {
  const timed = tuning.entries
    .map((entry) => ({ entry, speed: meanSpeed(entry, shapes) }))
    .filter(({ speed }) => speed);
  const groups = Map.groupBy(timed, ({ entry }) => entry.variant.implementation);
  const effects = [...groups].flatMap((group) => implementationEffects(group, shapes));
  effects.sort((a, b) => b.spread - a.spread);
  if (groups.size < 2) return effects;
  const samples = [...groups].flatMap(([value, members]) =>
    members.map((each) => ({ ...each, value, rest: each.entry })),
  );
  return [effectOf("(implementation)", "", samples, shapes), ...effects];
}

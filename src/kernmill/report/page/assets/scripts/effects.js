// Computes each tunable's effect on speed.

// What an implementation's variants can differ in. Targets and hints act as tunables do.
function settingsOf(variant) {
  const settings = new Map(variant.names.map((name, i) => [name, variant.values[i]]));
  return settings.set("(target)", variant.target).set("(hinted)", String(variant.hinted));
}

// The geometric mean, over the shapes, of the best speed that any of the entries has there.
function bestSpeed(entries, shapes) {
  const bestAt = (shape) =>
    entries.reduce((best, entry) => Math.max(best, relativeSpeed(entry, shape)), 0);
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
  const levels = [...groupBy(samples, (sample) => sample.value)].map(([value, members]) => ({
    value,
    members,
    ...bestSpeed(
      members.map((member) => member.entry),
      shapes,
    ),
  }));
  levels.sort((a, b) => b.covered - a.covered || b.reach - a.reach);
  const [best] = levels;
  const baseline = new Map(best.members.map(({ entry, rest }) => [rest, entry]));
  for (const level of levels) Object.assign(level, pairedRatio(level.members, baseline, shapes));
  const ratios = levels.map((level) => level.ratio).filter(Boolean);
  const spread = ratios.length > 1 ? greatest(ratios) / least(ratios) : null;
  return { name, implementation, levels, best, spread };
}

function implementationEffects(implementation, timed, shapes) {
  const settings = timed.map(({ entry }) => settingsOf(entry.variant));
  const names = distinct(settings.flatMap((each) => [...each.keys()]));
  const varied = names.filter((name) =>
    settings.some((each) => each.get(name) !== settings[0].get(name)),
  );
  const lists = settings.map((each) => varied.map((name) => each.get(name) ?? "(unset)"));
  return varied.map((name, axis) => {
    const samples = timed.map(({ entry, speed }, i) => {
      const rest = lists[i].filter((_, other) => other !== axis).join("\0");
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
  const groups = groupBy(timed, ({ entry }) => entry.variant.implementation);
  const effects = [...groups].flatMap(([name, members]) =>
    implementationEffects(name, members, shapes),
  );
  effects.sort((a, b) => b.spread - a.spread);
  if (groups.size < 2) return effects;
  const samples = timed.map((each) => ({
    ...each,
    value: each.entry.variant.implementation,
    rest: each.entry,
  }));
  return [effectOf("(implementation)", "", samples, shapes), ...effects];
}

// The verdict, what needs attention, and a line for each kernel.

const GRADES = ["device", "emulated", "interpreted", "compiled", "rejected", "failed", "not built"];
const GRADE_TEXTS = new Map([
  ["device", "ran on the device"],
  ["emulated", "ran in an emulator"],
  ["interpreted", "interpreted"],
  ["compiled", "only compiled"],
  ["not built", "not in this build"],
]);
const gradeOf = (variant) => (variant.status === "ok" ? variant.evidence : variant.status);
const hasFailed = (variant) => variant.status === "failed";
const failedCount = variants.filter(hasFailed).length;

function gradesOf(group) {
  const groups = Map.groupBy(group, gradeOf);
  const grades = distinct([...GRADES, ...groups.keys()]).filter((grade) => groups.has(grade));
  return grades.map((grade) => [grade, groups.get(grade).length, GRADE_TEXTS.get(grade) ?? grade]);
}

function gradeBar(group) {
  const part = ([grade, number, text]) => {
    const attributes = { style: { "flex-grow": number }, title: `${whole(number)} ${text}` };
    return html(`i.${toneOf(grade)}`, attributes);
  };
  return html("div.grades", gradesOf(group).map(part));
}

function goToVariants(chosen) {
  filterVariants(chosen);
  document.getElementById("variants").scrollIntoView();
}

function gradeKey([grade, number, text]) {
  const isEvidence = GRADES.slice(0, 4).includes(grade);
  const onclick = () =>
    goToVariants(isEvidence ? { status: "ok", evidence: grade } : { status: grade });
  return html(`button.key.${toneOf(grade)}`, { onclick }, html("strong", whole(number)), text);
}

// The headline's colour class and its text.
function verdict() {
  const faultyCount = variants.filter((each) => each.faults.length && !hasFailed(each)).length;
  const problems = [
    failedCount > 0 && `${count(failedCount, "variant")} failed`,
    faultyCount > 0 && `${count(faultyCount, "variant")} failed on a device`,
    data.errors.length > 0 && count(data.errors.length, failedCount ? "other error" : "error"),
  ].filter(Boolean);
  const built = variants.filter((variant) => variant.status === "ok").length;
  if (problems.length) return ["bad", problems.join(", ")];
  if (!data.hasReport) return ["warn", "No build to report"];
  return [built ? "good" : "warn", `${count(built, "variant")} built, none failed`];
}

function notice(tone, title, messages) {
  if (!messages.length) return null;
  const draw = (some) => some.map((message) => html("pre", message));
  return html(`div.notice.${tone}`, html("h3", title), paged(messages, 5, draw));
}

// How many devices the kernel is tuned on, and its best rate.
function tuningCells(kernel) {
  const own = tunings.filter((tuning) => tuning.kernel === kernel);
  if (!own.length) return [html("td", muted("no")), numberCell()];
  const best = fastestTuning(own);
  const onclick = () => {
    chooseTuning(facetsOf(best));
    document.getElementById("performance").scrollIntoView();
  };
  const devices = distinct(own.map((tuning) => tuning.device));
  const title = devices.join("\n");
  const rate = [prefixed(best.bestRate, "FLOP/s"), muted(` ${clip(best.dtypes.join(", "), 30)}`)];
  return [
    html("td", html("button.link", { title, onclick }, count(devices.length, "device"))),
    numberCell(best.bestRate > 0 && rate),
  ];
}

function kernelRow([kernel, group]) {
  return html(
    "tr",
    html("td", html("button.link.name", { onclick: () => goToVariants({ kernel }) }, kernel)),
    numberCell(whole(group.length)),
    html("td.wide", gradeBar(group)),
    numberCell(whole(group.filter((variant) => variant.ships).length)),
    tuningCells(kernel),
  );
}

function overview() {
  const [tone, text] = verdict();
  const shipping = variants.filter((variant) => variant.ships).length;
  const timings = sum(tunings.flatMap((tuning) => tuning.shapes.map((shape) => shape.timed)));
  const facts = [
    count(kernels.size, "kernel"),
    shipping ? `${count(shipping, "variant")} in the bundle` : "no bundle",
    timings > 0 &&
      `${count(timings, "timing")} on ${count(distinct(tunings.map(deviceText)).length, "device")}`,
  ];
  const headings = [
    "Kernel",
    numberHeading("Variants"),
    "Outcome",
    numberHeading("Ship"),
    "Tuned",
    numberHeading("Best rate"),
  ];
  const ordered = [...kernels].sort(([, a], [, b]) => b.some(hasFailed) - a.some(hasFailed));
  const title = [html(`h1.${tone}`, text), html("p.muted", facts.filter(Boolean).join(" · "))];
  return html(
    "section.stack",
    { id: "overview" },
    html("div.hero", html("div", title), html("div.keys", gradesOf(variants).map(gradeKey))),
    !data.hasReport &&
      gap("There is no readable `generated/report.json`. Run `kernmill` to build."),
    notice("bad", "Errors", data.errors),
    notice("bad", "Files that could not be read", data.unreadable),
    notice("warn", "Stale records", data.stale),
    kernels.size > 0 && html("div.card.kernels", pagedTable(headings, ordered, 8, kernelRow)),
  );
}

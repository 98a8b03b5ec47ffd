// Puts the page together.

function themeButton() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = new URLSearchParams(location.search).get("theme") ?? system;
  const onclick = () => (root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark");
  return html("button", { name: "theme", onclick }, "Light / dark");
}

function showPage() {
  const failures = causes.length ? [["Failures", failuresSection]] : [];
  const performance = [["Performance", performanceSection]];
  // After a failed build, the failures are what the reader came for.
  const sections = [
    ...(failedCount ? [...failures, ...performance] : [...performance, ...failures]),
    ["Variants", variantsSection],
  ];
  const link = ([title]) => html("a", { href: `#${title.toLowerCase()}` }, title);
  const section = ([title, draw]) =>
    html("section", { id: title.toLowerCase() }, html("h2", title), draw());
  const brand = html("a.brand", { href: "#overview" }, "kernmill ", muted("report"));
  document.body.append(
    html("nav", html("div", brand, sections.map(link), themeButton())),
    html("main", overview(), sections.map(section)),
    drawer,
    tooltip,
  );
}

showPage();

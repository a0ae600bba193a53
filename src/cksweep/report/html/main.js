// The sections in order. One with nothing to show is left out.

const SECTIONS = {
  Overview: overview,
  Study: study,
  Sizes: sizes,
  Rooflines: rooflines,
  Networks: networks,
  Transfer: transfer,
  Tuning: tuning,
  Winners: results,
  Failures: failures,
  Devices: deviceCards,
};

for (const { heading } of data.tables) {
  SECTIONS[heading] ??= () => [h("h2", null, heading), h("div.stack", null, textTables(heading))];
}

for (const [name, build] of Object.entries(SECTIONS)) {
  const [id, parts] = [name.toLowerCase(), build()];
  if (!parts) continue;
  document.querySelector("main").append(h("section", { id }, parts));
  document.querySelector("nav").append(h("a", { href: `#${id}` }, name));
}

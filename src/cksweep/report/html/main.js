// The sections in order. One with nothing to show is left out.

const SECTIONS = {
  Overview: overview,
  Models: models,
  Networks: networks,
  Study: study,
  Sizes: sizes,
  Rooflines: rooflines,
  Transfer: transfer,
  Tuning: tuning,
  Winners: results,
  Failures: failures,
  Devices: deviceCards,
};

for (const { heading } of data.tables) SECTIONS[heading] ??= () => stacked(heading, null, textTables(heading));

function drawPage() {
  paper.redraws = [];
  const [main, nav] = [put(document.querySelector("main")), put(document.querySelector("nav"))];
  for (const [name, build] of Object.entries(SECTIONS)) {
    const parts = build();
    if (!parts) continue;
    main.append(h("section", { id: name.toLowerCase() }, parts));
    nav.append(sectionLink(name, name));
  }
}

// Shows what the address says: at first, after Back and Forward, and when a link is followed.
function follow(event) {
  const [view, wasOpen] = [address.view, dialog.open];
  address.read();
  if (!event || address.view !== view) drawPage();
  showOpenCell();
  if (!event || !(wasOpen || dialog.open)) document.getElementById(address.section)?.scrollIntoView();
}

// Paper gets every row and every device, and whatever is folded away.
function setPrinting(printing) {
  paper.printing = printing;
  paper.redraws.forEach((redraw) => redraw());
  document.querySelectorAll("main details").forEach((each) => (each.open = printing));
}

addEventListener("popstate", follow);
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
follow();

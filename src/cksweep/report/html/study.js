// A study's factors, variants and libraries, and what speed costs in accuracy.

function errorCard() {
  const measured = rows.filter((row) => row.cells.some((cell) => cell?.errors?.length));
  if (!measured.length) return null;
  const offered = programs.filter((program) => measured.some((row) => row.program === program));
  const [chosen, legend] = [{ program: offered[0], device: null }, h("div.legend")];

  function describe() {
    const points = new Map();
    for (const cell of won) {
      if (cell.row.program !== chosen.program || (chosen.device && cell.device !== chosen.device)) continue;
      for (const [name, time, error] of cell.errors) {
        const tip = `${texts[name]}\n${rowText(cell.row)}\n${cell.device.label}\n${duration(time)}, error ${error}`;
        if (!points.has(name)) points.set(name, []);
        points.get(name).push({ x: time / cell.median, y: error, tip, cell });
      }
    }
    put(
      legend,
      [...points.keys()].map((name, at) => h("span", null, key(at), texts[name])),
    );
    return {
      title: chosen.program,
      x: { title: "time, against the winner's", format: (value) => `${plain(value)}×` },
      y: { title: "relative error", format: (value) => value.toExponential().replace(/(\.\d)\d+/, "$1") },
      series: [...points.values()].map((own, at) => ({ at, points: own })),
    };
  }

  const plot = chart(describe);
  function update(change) {
    Object.assign(chosen, change);
    plot.draw();
  }
  return h(
    "div.card",
    null,
    h(
      "div.controls",
      null,
      h("h3", null, "Error against speed"),
      choice("Program", offered, (at) => update({ program: offered[at] })),
      choice("Device", ["all", ...working.map((d) => d.label)], (at) => update({ device: working[at - 1] })),
    ),
    legend,
    plot,
    note("Each variant's best and each library, on each problem. Lower left is better. Exact answers are left out."),
  );
}

function study() {
  const cards = [...textTables("Study"), errorCard()].filter(Boolean);
  return cards.length > 0 && [h("h2", null, "Study"), h("div.stack", null, cards)];
}

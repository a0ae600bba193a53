// A study's factors, variants and libraries, and what speed costs in accuracy.

function errorCard() {
  const measured = won.filter((cell) => cell.errors.length);
  if (!measured.length) return null;
  const program = menu("errors-program", "Program", cellMenus(measured).Program.options, () => plot.draw());
  const device = menu("errors-device", "Device", [ALL, ...cellMenus(measured).Device.options], () => plot.draw());

  function describe() {
    const points = new Map();
    for (const cell of measured) {
      if (cell.row.program !== program.value || (device.value && cell.device.id !== device.value)) continue;
      for (const [name, slowdown, error] of cell.errors) {
        const tip = `${texts[name]}\n${rowText(cell.row)}\n${cell.device.label}\n${relation(1 / slowdown)}, error ${error}`;
        if (!points.has(name)) points.set(name, []);
        points.get(name).push({ x: slowdown, y: error, tip, cell });
      }
    }
    return {
      title: program.value,
      x: { title: "time, against the winner's", format: (value) => `${plain(value)}x` },
      y: { title: "relative error", format: exponential },
      series: [...points].map(([name, own], at) => ({ at, name: texts[name], points: own })),
    };
  }

  const plot = chart("errors", describe);
  return figureCard(
    "Error against speed",
    [program.view, device.view],
    plot,
    note("Each variant's best and each library, on each problem. Lower left is better. Exact answers are left out."),
  );
}

const study = () => stacked("Study", null, textTables("Study"), errorCard());

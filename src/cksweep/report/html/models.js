// Whole models: each one's latency and accuracy on each device, and where the time goes.

const modelCells = (row) => row.cells.filter(Boolean).sort((a, b) => (a.median ?? 1e9) - (b.median ?? 1e9));

// A column of one of a model's figures. `name` is its name in a saved table.
const figureColumn = (head, name, of, format) => ({
  head,
  kind: "number",
  value: (cell) => (cell.median ? of(cell.model) : null),
  show: (cell) => cell.median && of(cell.model) != null && format(of(cell.model)),
  fields: (cell) => ({ [name]: cell.median && of(cell.model) }),
});
const cosine = (value) => value.toFixed(5);

// The first screen's table, of each model on each device.
function latencyCard() {
  const items = modelRows.flatMap(modelCells);
  const libraries = distinct(items.map((cell) => cell.model?.library?.name).filter(Boolean)).join(" or ");
  const outcome = (cell) =>
    cell.median ? h("b", `${duration(cell.median)} ${lookOf(cell).signs.join("")}`) : h("span.bad", words(cell.status));
  const opening = (cell) => [
    cell.model?.isUnbeaten && [h("span.tag.good", "unbeaten"), " "],
    link(() => openCell(cell), outcome(cell)),
  ];
  const columns = [
    { ...problemColumn, head: "Model" },
    deviceColumn,
    estimateColumn("Latency", (cell) => cell, duration, opening),
    figureColumn("p90", "p90 (s)", (model) => model.p90_s, duration),
    figureColumn("p99", "p99 (s)", (model) => model.p99_s, duration),
    figureColumn("Steady", "Steady (s)", (model) => model.steady_s, duration),
    figureColumn("First result", "First result (s)", (model) => model.first_result_s, duration),
    figureColumn("Cosine", "Cosine", (model) => model.accuracy?.cosine, cosine),
    figureColumn(
      "Top-1",
      "Top-1",
      (model) => model.accuracy?.top1,
      (share) => `${(100 * share).toFixed(1)}%`,
    ),
    figureColumn(
      "Perplexity",
      "Perplexity",
      (model) => model.accuracy?.perplexity,
      (value) => value.toFixed(2),
    ),
    figureColumn("File", "File (bytes)", (model) => model.file_bytes, binary),
    figureColumn("Memory", "Memory (bytes)", (model) => model.peak_bytes, binary),
    errorColumn,
    {
      head: `Against ${libraries}`,
      kind: "long",
      descending: true,
      value: ({ model }) => model?.speedup?.median ?? (model?.library && 0),
      show: ({ model }) => model?.library && [model.against, small(`which takes ${duration(model.library.median)}`)],
      fields: ({ model }) => ({ ...bounded(`${libraries} (s)`, model?.library), ...bounded("Speed", model?.speedup) }),
    },
  ];
  return table({
    id: "latency",
    title: "Models",
    columns: columns.filter((column) => column.head === "Latency" || items.some((cell) => column.value(cell) != null)),
    items,
    noun: "result",
    isChart: true,
    above: heatKey(items.filter((cell) => cell.median).map((cell) => lookOf(cell))),
    below: note(data.aboutModels),
  }).card;
}

const timedModels = modelRows.flatMap(modelCells).filter((cell) => cell.median);
const NEAREST = 1e-7; // float32 tells no smaller distance from 1

// Accuracy against time, with a line through the choices that nothing beats on both. `basis` is the samples'.
function accuracyCard(basis, at) {
  const rated = timedModels.filter((cell) => cell.model.accuracy?.basis === basis);
  const point = (cell) => ({
    x: cell.median,
    y: Math.max(1 - cell.model.accuracy.cosine, NEAREST),
    cell,
    tip: `${cell.row.title}\n${cell.device.label}\n${duration(cell.median)}, cosine ${cosine(cell.model.accuracy.cosine)}`,
  });
  const front = rated.filter((cell) => cell.model.isUnbeaten).sort((a, b) => a.median - b.median);
  const series = [
    { line: true, points: staircase(front.map(point)) },
    ...rated.map((cell, at) => ({ at, name: choiceName(cell), points: [point(cell)] })),
  ];
  const plot = chart(`accuracy-${at}`, () => ({
    title: "Models",
    x: TIME,
    y: { title: "1 - cosine", format: exponential },
    series,
  }));
  const { reference, samples } = rated[0].model.accuracy;
  const about = `Against ${reference}, on ${count(samples, "sample")}. Lower left is better. The line joins the unbeaten choices.`;
  return figureCard("Accuracy against time", null, plot, note(about));
}

const choiceName = ({ row, device, model }) =>
  `${row.title} on ${device.label}${model.isUnbeaten ? " (unbeaten)" : ""}`;

// A sustained run's speed, and beside it whichever of temperature and clock the device tells.
function sustainedCard(cell) {
  const { sustained, steady_s } = cell.model;
  const figures = {
    "runs a second": (stretch) => 1 / stretch.median_s,
    "temperature (°C)": (stretch) => stretch.temperature_c,
    "clock (MHz)": (stretch) => stretch.clock_hz / 1e6,
  };
  const plots = Object.entries(figures).map(([title, of]) => {
    const points = sustained.stretches.map((stretch) => ({ x: stretch.end_s, y: of(stretch) }));
    const axes = { x: { title: "seconds", format: plain, linear: true }, y: { title, format: plain } };
    const series = [{ at: cell.device.at, line: true, points }];
    return (
      points.some(({ y }) => y) &&
      chart(`sustained-${cellKey(cell)}`, () => ({ title: cell.row.title, ...axes, series }))
    );
  });
  const lacking = Object.keys(figures).filter((_, at) => !plots[at]);
  const about = [
    `It settles at ${duration(steady_s)}${sustained.doubts.length ? " (busy)" : ""}, the median of the last quarter.`,
    lacking.length > 0 && ` The device does not tell its ${lacking.join(" or ")}.`,
  ];
  return figureCard(
    `Sustained: ${cell.row.title} on ${cell.device.label}`,
    null,
    h("div.cards.fit", plots),
    note(about),
  );
}

// The rest of a model's result, for its dialog.
const modelFacts = ({ model }) =>
  model && {
    [model.library?.name]: model.library && `${duration(model.library.median)} (${between(model.library, duration)})`,
    Building: duration(model.build_s),
    Loading: duration(model.load_s),
    "Peak memory": binary(model.peak_bytes),
    Launches: WHOLE.format(model.launches),
  };

function slowestLayers({ model, device }) {
  const total = sum(model.layers.map(([, , seconds]) => seconds));
  const slowest = [...model.layers].sort((a, b) => b[2] - a[2]).slice(0, 8);
  const bars = slowest.map(([name, kind, seconds]) =>
    shareBar([texts[name], small(texts[kind])], seconds / total, device, duration(seconds)),
  );
  return figureCard("The slowest layers", null, bars, note(`On ${device.label}. The section Models has them all.`));
}

function modelLayers(row) {
  const own = modelCells(row).filter((cell) => cell.median);
  const layers = new Map(); // by name and kind, since kinds of device may fuse differently
  for (const { model, device } of own) {
    for (const [name, kind, seconds] of model.layers) {
      const id = `${name} ${kind}`;
      if (!layers.has(id)) layers.set(id, { name: texts[name], about: texts[kind], times: [], cells: [] });
      const { times } = layers.get(id);
      times[device.at] = (times[device.at] ?? 0) + seconds;
    }
  }
  const items = [...layers.values()];
  const kinds = { options: plainOptions(distinct(items.map(({ about }) => about))), of: ({ about }) => about };
  const list = { id: `layers-${row.key}`, title: `Time by layer in ${row.title}`, items, menus: { Kind: kinds } };
  const above = note(
    "A deeper colour is a larger share of the device's time. A dash means that the device has no such step.",
  );
  return own.length > 0 && layerTable({ ...list, above }, own.map(deviceOf));
}

function models() {
  const bases = distinct(timedModels.map((cell) => cell.model.accuracy?.basis)).filter(Boolean);
  const sustained = timedModels.filter((cell) => cell.model.sustained);
  return stacked(
    "Models",
    null,
    bases.map(accuracyCard),
    sustained.map(sustainedCard),
    textTables("Models"),
    modelRows.map(modelLayers),
  );
}

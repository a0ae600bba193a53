// Whole models: each device's latency beside onnxruntime's, and where the time goes.

const modelCells = (row) => row.cells.filter(Boolean).sort((a, b) => (a.median ?? 1e9) - (b.median ?? 1e9));

// The first screen's table, of each model on each device.
function latencyCard() {
  const items = modelRows.flatMap(modelCells);
  const longest = most(items.flatMap((cell) => [cell.median ?? 0, cell.model?.library?.median ?? 0]));
  const bars = ({ median, model, device }) => [
    bar(median / longest, colour(device.at)),
    bar(model.library.median / longest, "var(--soft)"),
  ];
  const outcome = (cell) =>
    cell.median ? h("b", `${duration(cell.median)} ${lookOf(cell).signs.join("")}`) : h("span.bad", words(cell.status));
  const opening = (cell) => link(() => openCell(cell), outcome(cell));
  const columns = [
    { ...problemColumn, head: "Model" },
    deviceColumn,
    estimateColumn("Latency", (cell) => cell, duration, opening),
    estimateColumn("onnxruntime", (cell) => cell.model?.library, duration),
    {
      head: "Against onnxruntime",
      kind: "bars long",
      descending: true,
      value: (cell) => cell.model?.speedup?.median,
      fields: (cell) => bounded("Speed against onnxruntime", cell.model?.speedup),
      show: (cell) =>
        cell.model?.speedup
          ? h("div.line", h("div.who", bars(cell)), h("span.against", cell.model.against))
          : cell.median && cell.model?.library && warning("busy"),
    },
    errorColumn,
  ];
  const key = heatKey(
    items.filter((cell) => cell.median).map((cell) => lookOf(cell)),
    swatch("background:var(--soft)", "onnxruntime's time, below the device's"),
  );
  return table({
    id: "latency",
    title: "Models",
    columns,
    items,
    noun: "result",
    isChart: true,
    above: key,
    below: note(data.aboutModels),
  }).card;
}

// The rest of a model's result, for its dialog.
const modelFacts = ({ model }) =>
  model && {
    onnxruntime: model.library && `${duration(model.library.median)} (${between(model.library, duration)})`,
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

const models = () => stacked("Models", null, textTables("Models"), modelRows.map(modelLayers));

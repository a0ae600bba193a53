// For each network: its total on each device, divided by layer, and what the total leaves out.

const layerCell = (layer, total) => rows[layer.row].cells[total.device];
const layerTime = (layer, total) => layer.repeats * layerCell(layer, total)?.median || null;

function totalBar(network, total) {
  const device = devices[total.device];
  const part = (layer) => {
    const [cell, time] = [layerCell(layer, total), layerTime(layer, total)];
    const style = `flex:${time / total.median};background:${colour(programs.indexOf(rows[layer.row].program))}`;
    const tip = () => `${layer.name}\n${duration(time)}, ${percent(time / total.median)} of the total`;
    return time && h("i", { style, onclick: () => openCell(cell), ...tipped(tip) });
  };
  return h(
    "div.total",
    null,
    h(
      "div.line",
      null,
      h("span.who", null, deviceName(device)),
      h(
        "span.score",
        null,
        total.lacks.length > 0 && "at least ",
        duration(total.median),
        small(between(total, duration)),
      ),
    ),
    h("div.track.layers", null, network.layers.map(part)),
    total.tokenRate && h("div.rate", null, `Tokens a second: ${total.tokenRate}`),
    small(`Covers ${total.covers}.` + (total.cold ? ` Timed with cold caches: ${count(total.cold, "layer")}.` : "")),
    total.lacks.length > 0 && small(h("span.bad", null, `No result here for ${total.lacks.join(", ")}`)),
  );
}

function leftOut({ leftOut: groups, flopsLeftOut }) {
  if (!groups.length) return note("The totals leave out no layer of the file.");
  const flops = flopsLeftOut > 0 && `, with ${(100 * flopsLeftOut).toFixed(1)}% of the counted FLOPs`;
  return [
    h("h4", null, `The totals leave out ${count(sum(groups.map((group) => group.layers)), "layer")}`, flops),
    groups.map(({ kind, reason, layers, names }) =>
      h("details", null, h("summary", null, `${layers} ${kind}`, reason && `: ${reason}`), small(names.join(", "))),
    ),
  ];
}

function layerTable({ layers, totals }) {
  function tile(layer, total, longest) {
    const [cell, time] = [layerCell(layer, total), layerTime(layer, total)];
    if (!time) return cell && h("button.tile.none", opens(cell), words(cell.status));
    const style = `--hue:var(--slow);--heat:${((0.8 * time) / longest).toFixed(3)}`;
    return h(
      "button.tile",
      { style, ...opens(cell) },
      duration(time) + (cell.special ? " *" : ""),
      small(percent(time / total.median)),
    );
  }
  const columns = [
    {
      head: "Layer",
      value: (layer) => `${layer.name} ${rows[layer.row].title}`,
      show: (layer) => [layer.name, layer.repeats > 1 && ` ×${layer.repeats}`, small(rows[layer.row].title)],
    },
    ...totals.map((total) => {
      const longest = most(layers.map((layer) => layerTime(layer, total)));
      return {
        head: deviceName(devices[total.device]),
        descending: true,
        value: (layer) => layerTime(layer, total),
        show: (layer) => tile(layer, total, longest),
      };
    }),
  ];
  const special = layers.some((layer) => totals.some((total) => layerCell(layer, total)?.special));
  return tableCard(
    "Time by layer",
    { columns, items: layers, kind: "heat", noun: "layer", page: 12 },
    special && note(SPECIAL),
  );
}

function networkCards(network) {
  const totals = [...network.totals].sort(
    (a, b) => Boolean(a.lacks.length) - Boolean(b.lacks.length) || a.median - b.median,
  );
  const kinds = [...new Set(network.layers.map((layer) => rows[layer.row].program))];
  return h(
    totals.length <= BESIDE ? "div.beside.network" : "div.stack.network",
    null,
    h(
      "div.card",
      null,
      h("h3", null, network.name),
      h(
        "div.legend",
        null,
        kinds.map((program) => h("span", null, key(programs.indexOf(program)), program)),
      ),
      totals.map((total) => totalBar(network, total)),
      network.tokenBound && note(network.tokenBound),
      leftOut(network),
    ),
    layerTable(network),
  );
}

const networks = () =>
  data.networks.length > 0 && [
    h("h2", null, "Networks"),
    note(
      "Each layer is timed alone and counted as often as it occurs. A bar divides the device's total by layer. A total's interval is the sum of its layers' bounds.",
    ),
    h("div.stack", null, data.networks.map(networkCards)),
  ];

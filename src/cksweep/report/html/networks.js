// For each network: its total on each device, divided by layer, and what the total leaves out.

// A network's layers in the form that `layerTable` takes.
const layersOf = (network) =>
  network.layers.map(({ name, repeats, row }) => {
    const { title, program, cells } = data.rows[row];
    const times = cells.map((cell) => (cell?.median ? repeats * cell.median : undefined));
    return { name, repeats, about: title, program, cells, times };
  });

function totalBar(layers, total) {
  const device = devices[total.device];
  function part({ name, program, cells, times }) {
    const time = times[device.at];
    const style = `flex:${time / total.median};background:${colour(programs.indexOf(program))}`;
    const tip = () => `${name}\n${duration(time)}, ${percent(time / total.median)} of the total`;
    return time && h("i", { style, onclick: () => openCell(cells[device.at]), ...tipped(tip) });
  }
  return h(
    "div.total",
    h("div.line", h("span.who", deviceName(device)), h("span.score", total.text, small(between(total, duration)))),
    h("div.track.layers", layers.map(part)),
    total.tokenRate && h("div.rate", `Tokens a second: ${total.tokenRate}`),
    small(`Covers ${total.covers}.` + (total.cold ? ` Timed with cold caches: ${count(total.cold, "layer")}.` : "")),
    total.lacks.length > 0 && small(h("span.bad", `No result here for ${total.lacks.join(", ")}`)),
  );
}

function leftOut({ leftOut: groups, flopsLeftOut }) {
  if (!groups.length) return note("The totals leave out no layer of the file.");
  const flops = flopsLeftOut > 0 && `, with ${(100 * flopsLeftOut).toFixed(1)}% of the counted FLOPs`;
  return [
    h("h4", `The totals leave out ${count(sum(groups.map((group) => group.layers)), "layer")}`, flops),
    groups.map(({ kind, reason, layers, names }) =>
      h("details", h("summary", `${layers} ${kind}`, reason && `: ${reason}`), small(names.join(", "))),
    ),
  ];
}

// A heat map of layers {name, repeats, about, times, cells}, whose times and results are listed by device.
function layerTable(list, hosts) {
  function column(device) {
    const timeOf = (layer) => layer.times[device.at];
    const all = list.items.map(timeOf).filter(Boolean);
    const [total, longest] = [sum(all), most(all)];
    function show(layer) {
      const [time, cell] = [timeOf(layer), layer.cells[device.at]];
      if (time == null) return emptyTile(cell);
      const style = tint("slow", (0.8 * time) / longest);
      const text = [`${duration(time)} ${lookOf(cell).signs.join("")}`, small(percent(time / total))];
      return cell ? h("button.tile", { style, ...opens(cell) }, text) : h("div.tile", { style }, text);
    }
    const fields = (layer) => ({ [`${device.label} (s)`]: timeOf(layer) });
    return { head: device.label, device, descending: true, value: timeOf, show, fields };
  }
  const named = {
    head: "Layer",
    value: ({ name, about }) => `${name} ${about}`,
    show: ({ name, repeats, about }) => [name, repeats > 1 && ` ×${repeats}`, small(about)],
  };
  return table({ ...list, columns: [named, ...hosts.map(column)], kind: "heat", noun: "layer", page: 12 }).card;
}

function networkCards(network, at) {
  const layers = layersOf(network);
  const hosts = network.totals.map((total) => devices[total.device]);
  const totals = [...network.totals].sort(
    (a, b) => Boolean(a.lacks.length) - Boolean(b.lacks.length) || a.median - b.median,
  );
  const kinds = distinct(layers.map((layer) => layer.program));
  const legend = kinds.map((program) => h("span", key(programs.indexOf(program)), program));
  const bars = totals.map((total) => totalBar(layers, total));
  const remarks = [network.layouts, network.tokenBound].map((remark) => remark && note(remark));
  const looks = layers.flatMap((layer) => hosts.map((device) => lookOf(layer.cells[device.at])));
  const above = heatKey(looks, swatch(tint("slow", 0.8), "a larger share of the total"));
  const menus = { Program: programMenu(layers, (layer) => layer) };
  return h(
    totals.length <= BESIDE ? "div.beside.network" : "div.stack.network",
    figureCard(network.name, null, h("div.legend", legend), bars, remarks, leftOut(network)),
    layerTable({ id: `layers-${at}`, title: "Time by layer", items: layers, menus, above }, hosts),
  );
}

const ABOUT_NETWORKS =
  "Each layer is timed alone and counted as often as it occurs. A bar divides the device's total by layer. A total's interval is the sum of its layers' bounds.";
const networks = () => stacked("Networks", ABOUT_NETWORKS, data.networks.map(networkCards));

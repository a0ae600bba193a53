// Each device's winners on the other devices, and the single configurations that lose least.

function transferTile(trips, range) {
  if (!trips.length) return emptyTile(null);
  const passed = trips.filter((trip) => trip.median);
  const failed = trips.length - passed.length;
  const statuses = distinct(trips.filter((trip) => !trip.median).map((trip) => words(trip.status))).join(", ");
  if (!passed.length) return h("div.tile.none", statuses);
  const mean = meanOf(passed);
  const style = tint(mean.median < 1 ? "fast" : "slow", Math.min(1, Math.abs(Math.log(mean.median)) / range));
  const lost = failed > 0 && small(`${failed} of ${trips.length} left out`);
  const once = passed.filter((trip) => !trip.low).length;
  const interval = once ? `${once} timed once` : span(inverse(mean));
  return h("div.tile", { style, title: `${interval} ${statuses}` }, relation(1 / mean.median), small(interval), lost);
}

function transferMatrix() {
  const swept = distinct(data.transfers.map(([row]) => data.rows[row]));
  const hosts = devices.filter((device) => data.transfers.some(([, source]) => source === device.at));
  const choices = [["", "geometric mean of all"], ...swept.map((row) => [row.key, rowText(row)])];
  const problem = menu("slowdown-problem", "Problem", choices, () => {
    gather();
    matrix.draw();
  });
  let trips;
  function gather() {
    trips = devices.map(() => devices.map(() => []));
    for (const [row, source, visits] of data.transfers) {
      if (problem.value && data.rows[row].key !== problem.value) continue;
      for (const [target, median, low, high] of visits) {
        trips[source][target].push(typeof median === "string" ? { status: median } : { median, low, high });
      }
    }
  }
  gather();
  const column = (target) => ({
    head: `on ${target.label}`,
    device: target,
    value: (source) => geomean(trips[source.at][target.at].map((trip) => trip.median).filter(Boolean)) || null,
    show: (source) =>
      source === target ? h("div.tile", "own") : transferTile(trips[source.at][target.at], Math.log(10)),
  });
  const matrix = table({
    id: "slowdown",
    title: "Slowdown",
    kind: "heat",
    noun: "device",
    items: hosts,
    controls: problem.view,
    columns: [{ head: "The winners of", value: (device) => device.label, show: deviceName }, ...hosts.map(column)],
    above: note(
      "Each winner is held against the device's own, above its 95% interval. A dash means that none ran there.",
    ),
    below: note(
      "The two were timed in turns. Winners that failed, cannot run there or met a busy machine are left out. To repeat one, add --device to the winner's replay command.",
    ),
  });
  return matrix.card;
}

function transfer() {
  const about =
    "What it costs to reuse a configuration, in place of the winner that was tuned for that device and shape.";
  const sentences = data.transfersInWords.map((sentence) => h("li", sentence));
  const findings = sentences.length > 0 && h("ul.findings", sentences);
  return stacked("Transfer", about, findings, data.transfers.length > 0 && transferMatrix(), textTables("Transfer"));
}

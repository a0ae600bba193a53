// Every result, every failure, and a card for each device.

const problemColumn = { head: "Problem", value: (cell) => rowText(cell.row), show: (cell) => rowName(cell.row) };
const deviceColumn = {
  head: "Device",
  kind: "device",
  value: (cell) => cell.device.label,
  show: (cell) => deviceName(cell.device),
};

function results() {
  const estimate = (head, of) => ({
    head,
    kind: "number",
    descending: true,
    value: (cell) => of(cell).median,
    show: (cell) => [figure(of(cell).median), small(between(of(cell), figure))],
    fields: (cell) => bounded(head, of(cell)),
  });
  const columns = [
    problemColumn,
    deviceColumn,
    {
      head: "Median",
      kind: "number",
      value: (cell) => cell.median,
      show: (cell) => [link(() => openCell(cell), duration(cell.median)), small(between(cell, duration))],
      fields: (cell) => bounded("Median (s)", cell),
    },
    estimate("GFLOP/s", (cell) => per(cell.row.flops / 1e9, cell)),
    estimate("GB/s", (cell) => per(cell.row.bytes / 1e9, cell)),
    {
      head: "Of the limit",
      kind: "number share",
      descending: true,
      value: (cell) => cell.share,
      show: (cell) => cell.share && [percent(cell.share), cell.shareNote > 0 && small(texts[cell.shareNote])],
    },
    { head: "Error", kind: "number", value: (cell) => cell.error, show: (cell) => cell.error?.toExponential(1) },
    {
      head: "Winner",
      kind: "long",
      value: (cell) => [cell.variant, texts[cell.config], ...cell.doubts].join(" "),
      show: (cell) => [
        cell.variant,
        cell.doubts.map((doubt) => [" ", h("span.tag.warn", { title: data.advice[doubt] }, doubt)]),
        small(texts[cell.config]),
        cell.constants.length > 0 && small(`constant: ${cell.constants.join(", ")}`),
      ],
    },
  ];
  if (!won.length) return null;
  const list = {
    id: "results",
    title: "All results",
    columns,
    items: won,
    menus: cellMenus(won),
    noun: "result",
    page: 15,
  };
  return [
    h("h2", null, "Winners"),
    note(
      "Each figure has its 95% interval below it. Error is relative (Frobenius) against the reference. ",
      won.some((cell) => cell.share) && data.aboutShares,
    ),
    h("div.stack", null, table(list).card, textTables("Winners")),
  ];
}

function failures() {
  const outcome = (cell) => words(cell.median ? cell.counts : cell.status);
  const logText = ([status, log, trials]) =>
    `${words(status)}: ${trials.map(([, name]) => texts[name]).join("; ")}\n${texts[log]}`;
  const columns = [
    problemColumn,
    deviceColumn,
    { head: "Outcome", value: outcome, show: (cell) => link(() => openCell(cell), outcome(cell)) },
    {
      head: "Reason",
      kind: "log",
      value: (cell) => [texts[cell.message], ...cell.failures.map(logText)].filter(Boolean).join("\n"),
      show: (cell) => [texts[cell.message], cell.failures.map((failure) => failureLog(cell, failure))],
    },
  ];
  const card = (id, title, items) =>
    items.length > 0 && table({ id, title, columns, items, menus: cellMenus(items), noun: "case", page: 10 }).card;
  const [lost, marred] = [cells.filter((cell) => !cell.median), won.filter((cell) => cell.failures.length)];
  return [
    h("h2", null, "Failures"),
    note(
      lost.length + marred.length
        ? "A trial that fails is never ranked. Select a configuration for the commands that run it again."
        : "Every problem has a result, and no trial failed.",
    ),
    h(
      "div.stack",
      null,
      card("lost", "Problems without a result", lost),
      card("marred", "Failed trials of problems that have a result", marred),
    ),
  ];
}

function deviceFacts(device) {
  const own = cells.filter((cell) => cell.device === device);
  const degrees = distinct(device.temperatures.map(figure)).join(" to ");
  return {
    Id: device.id,
    Name: device.name,
    Source: device.origin && `${device.recorded ? "recorded run" : "merged folder"} ${device.origin}`,
    Hardware: device.hardware,
    Host: device.host || device.node,
    Kind: `${device.type}, ${device.transport}`,
    Driver: `${device.platform} ${device.drivers.join(", then ")}`,
    OpenCL: device.version,
    Variables: Object.entries(device.environment)
      .map((pair) => pair.join("="))
      .join(" "),
    Units: `${device.compute_units}, with groups of up to ${WHOLE.format(device.max_group_size)}`,
    Memory: `${binary(device.global_bytes)}, ${binary(device.local_bytes)} local`,
    "One buffer": `up to ${binary(device.max_buffer_bytes)}`,
    ...Object.fromEntries(limits(device).map(([name, text, cell]) => [name, link(() => openCell(cell), text)])),
    Temperature: degrees ? `${degrees} °C` : "not reported",
    Throttled: device.throttled ? `in ${count(device.throttled, "result")}` : "",
    Completed: `${own.filter((cell) => cell.median).length} of ${count(own.length, "problem")}`,
    Measured: device.dates,
  };
}

function deviceCards() {
  function csvLines() {
    const all = devices.map((device) => ({ Device: device.label, ...deviceFacts(device) }));
    const names = distinct(all.flatMap(Object.keys));
    return [names, ...all.map((own) => names.map((name) => own[name]?.textContent ?? own[name]))];
  }
  const card = (device) => h("div.card", null, h("h3", null, key(device.at), device.label), facts(deviceFacts(device)));
  return [
    h("div.controls", null, h("h2", null, "Devices"), csvButton("Devices", csvLines)),
    note("What each driver states, and the limits that were measured."),
    h("div.cards", null, devices.map(card)),
  ];
}

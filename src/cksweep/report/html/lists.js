// Every result, every failure, and a card for each device.

function results() {
  const opening = (cell) => link(() => openCell(cell), duration(cell.median));
  const columns = [
    problemColumn,
    deviceColumn,
    estimateColumn("Median", (cell) => cell, duration, opening),
    estimateColumn("GFLOP/s", (cell) => per(cell.row.flops / 1e9, cell)),
    estimateColumn("GB/s", (cell) => per(cell.row.bytes / 1e9, cell)),
    {
      head: "Of the limit",
      kind: "number share",
      descending: true,
      value: (cell) => cell.share,
      show: (cell) => cell.share && [percent(cell.share), cell.shareNote > 0 && small(texts[cell.shareNote])],
    },
    errorColumn,
    {
      head: "Winner",
      kind: "long",
      value: (cell) => [cell.variant, texts[cell.config], ...cell.doubts].join(" "),
      show: (cell) => [
        cell.variant,
        cell.doubts.map((doubt) => [" ", warning(doubt)]),
        small(texts[cell.config]),
        cell.constants.length > 0 && small(`constant: ${cell.constants.join(", ")}`),
      ],
    },
  ];
  const list = { id: "results", title: "All results", noun: "result", page: 15 };
  const about = [
    "Each figure has its 95% interval below it. Error is relative (Frobenius) against the reference. ",
    won.some((cell) => cell.share) && data.aboutShares,
  ];
  return won.length > 0 && stacked("Winners", about, resultsTable(list, columns, won), textTables("Winners"));
}

const resultsTable = (list, columns, items) =>
  items.length > 0 && table({ ...list, columns, items, menus: cellMenus(items) }).card;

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
  const card = (id, title, items) => resultsTable({ id, title, noun: "case", page: 10 }, columns, items);
  const [lost, marred] = [cells.filter((cell) => !cell.median), won.filter((cell) => cell.failures.length)];
  const cards = [
    card("lost", "Problems without a result", lost),
    card("marred", "Failed trials of problems that have a result", marred),
  ];
  const about = "A trial that fails is never ranked. Select a configuration for the commands that run it again.";
  return (
    stacked("Failures", about, cards) || [h("h2", "Failures"), note("Every problem has a result, and no trial failed.")]
  );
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
  function fields(device) {
    const { label, id, name, origin, hardware, host, type, platform, drivers, version, dates, roof } = device;
    const { compute_units, max_group_size, global_bytes, local_bytes, max_buffer_bytes, throttled } = device;
    const [lowest_c, highest_c] = device.temperatures;
    return [
      {
        Device: label,
        id,
        name,
        origin,
        hardware,
        host,
        type,
        platform,
        driver: drivers.join(", then "),
        version,
        dates,
      },
      { compute_units, max_group_size, global_bytes, local_bytes, max_buffer_bytes, lowest_c, highest_c, throttled },
      { ...roof },
    ];
  }
  const card = (device) => h("div.card", h("h3", key(device.at), device.label), facts(deviceFacts(device)));
  return [
    h(
      "div.controls",
      h("h2", "Devices"),
      csvButton("Devices", () => devices.map(fields)),
    ),
    note("What each driver states, and the limits that were measured."),
    h("div.cards", devices.map(card)),
  ];
}

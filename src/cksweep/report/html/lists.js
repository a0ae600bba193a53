// Every result, every failure, and a card for each device.

const problemColumn = { head: "Problem", value: (cell) => rowText(cell.row), show: (cell) => rowName(cell.row) };
const deviceColumn = {
  head: "Device",
  kind: "device",
  value: (cell) => cell.device.label,
  show: (cell) => deviceName(cell.device),
};

function results() {
  const estimate = (head, of, format) => ({
    head,
    kind: "number",
    descending: true,
    value: (cell) => of(cell).median,
    show: (cell) => [format(of(cell).median), small(between(of(cell), format))],
  });
  const columns = [
    problemColumn,
    deviceColumn,
    {
      head: "Median",
      kind: "number",
      value: (cell) => cell.median,
      show: (cell) => [link(() => openCell(cell), duration(cell.median)), small(between(cell, duration))],
    },
    estimate("GFLOP/s", (cell) => per(cell.row.flops / 1e9, cell), figure),
    estimate("GB/s", (cell) => per(cell.row.bytes / 1e9, cell), figure),
    {
      head: "Of the limit",
      kind: "number",
      descending: true,
      value: (cell) => cell.share,
      show: (cell) => cell.share && [percent(cell.share), cell.shareNote > 0 && small(texts[cell.shareNote])],
    },
    { head: "Error", kind: "number", value: (cell) => cell.error, show: (cell) => cell.error?.toExponential(1) },
    {
      head: "Winner",
      kind: "wide",
      value: (cell) => `${cell.variant} ${texts[cell.config]} ${cell.doubts}`,
      show: (cell) => [
        cell.variant,
        cell.doubts.map((doubt) => [" ", h("span.tag.warn", null, doubt)]),
        small(texts[cell.config]),
        cell.constants.length > 0 && small(`constant: ${cell.constants.join(", ")}`),
      ],
    },
  ];
  return (
    won.length > 0 && [
      h("h2", null, "Winners"),
      note("Each figure has its 95% interval below it. Error is relative (Frobenius) against the reference."),
      h(
        "div.stack",
        null,
        tableCard(count(won.length, "result"), { columns, items: won, noun: "result", page: 15 }),
        textTables("Winners"),
      ),
    ]
  );
}

function failures() {
  const logs = (cell) => cell.failures.map((failure) => failureLog(cell, failure, false));
  const searched = (cell) =>
    [
      rowText(cell.row),
      cell.device.label,
      words(cell.status),
      words(cell.counts),
      texts[cell.message],
      ...cell.failures.map((f) => texts[f[3]]),
    ].join(" ");
  const card = (title, items, ...columns) =>
    items.length > 0 &&
    tableCard(title, {
      columns: [problemColumn, deviceColumn, ...columns],
      items,
      text: searched,
      kind: "logs",
      page: 10,
    });
  const [lost, marred] = [cells.filter((cell) => !cell.median), won.filter((cell) => cell.failures.length)];
  return [
    h("h2", null, "Failures"),
    note(
      lost.length + marred.length
        ? "A trial that fails is never ranked. Open one for its build log or message."
        : "Every problem has a result, and no trial failed.",
    ),
    h(
      "div.stack",
      null,
      card(
        "Problems without a result",
        lost,
        {
          head: "Status",
          value: (cell) => cell.status,
          show: (cell) => link(() => openCell(cell), words(cell.status)),
        },
        {
          head: "Reason",
          kind: "log",
          value: (cell) => texts[cell.message],
          show: (cell) => [texts[cell.message].split("\n")[0], logs(cell)],
        },
      ),
      card(
        "Failed trials of problems that have a result",
        marred,
        {
          head: "Trials",
          value: (cell) => cell.counts,
          show: (cell) => link(() => openCell(cell), words(cell.counts)),
        },
        { head: "Logs", kind: "log", value: (cell) => cell.failures[0][0], show: logs },
      ),
    ),
  ];
}

function deviceCard(device) {
  const own = cells.filter((cell) => cell.device === device);
  const degrees = [...new Set(device.temperatures.map(figure))].join(" to ");
  return h(
    "div.card",
    null,
    h("h3", null, key(device.at), deviceName(device)),
    facts({
      Id: device.id,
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
      Throttled: device.throttled && `in ${count(device.throttled, "result")}`,
      Completed: `${own.filter((cell) => cell.median).length} of ${count(own.length, "problem")}`,
      Measured: device.dates,
    }),
  );
}

const deviceCards = () => [
  h("h2", null, "Devices"),
  note("What each driver states, and the limits that were measured."),
  h("div.cards", null, devices.map(deviceCard)),
];

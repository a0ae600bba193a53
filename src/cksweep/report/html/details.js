// One result in full, with the commands that reproduce it.

const dialog = document.querySelector("dialog");
const cellKey = (cell) => `${cell.row.key}.${cell.device.id}`;

// The address says which result is open, so opening one is a step that Back undoes.
function openCell(cell) {
  address.set("open", cellKey(cell), true);
  showOpenCell();
}

function closeCell() {
  if (history.state?.step) history.back();
  else address.set("open", ""); // the page was opened with it, so there is no step to undo
}

function showOpenCell() {
  const wanted = address.get("open");
  const cell =
    wanted && [...cells, ...devices.flatMap((device) => device.probes)].find((each) => cellKey(each) === wanted);
  if (!cell) return dialog.close();
  put(dialog, h("div", cellDetails(cell)));
  document.getElementById("tip").hidden = true;
  if (!dialog.open) dialog.showModal();
}

dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
dialog.addEventListener("close", () => address.get("open") && !dialog.open && closeCell());

// The file names no folder outside the workspace, but a page that is opened from the disk knows where it lies.
const OWN_FOLDER = location.protocol === "file:" && decodeURIComponent(location.pathname).replace(/\/[^/]*$/, "");
const quoted = (word) => `'${word.replaceAll("'", `'"'"'`)}'`;
const located = (line) => (OWN_FOLDER ? line.replaceAll('"$RESULTS"', () => quoted(OWN_FOLDER)) : line);

function command(title, pieces, ...more) {
  if (!pieces.length) return null;
  const text = h("pre", located([...pieces.map((at) => texts[at]), ...more].join(" ")));
  function copy({ target }) {
    getSelection().selectAllChildren(text); // which is all that a page without clipboard access can do
    navigator.clipboard?.writeText(text.textContent).then(
      () => put(target, "Copied"),
      () => put(target, "Selected"),
    );
  }
  return [small(title), h("div.command", text, h("button.button", { onclick: copy }, "Copy"))];
}

// A result's two commands, or those of one of its trials, and where to run them.
function commands({ row, device, replay }, run, ...trial) {
  if (!replay.length && !run.length) return null;
  let machine = "";
  if (device.recorded) machine = " They use your own devices, so the times can be compared only on the same hardware.";
  else if (device.origin) machine = ` They need the device, which is on the machine that ${device.origin} came from.`;
  return [
    small(
      data.results === "$RESULTS"
        ? "Run these in your workspace."
        : `Run these in the workspace that has ${data.results}/report.html.`,
      machine,
    ),
    command(row.isModel ? "With the same winners" : "From the record's own sources", replay, ...trial),
    command(row.isModel ? "Tuning its layers again" : "With the program as it is now", run),
  ];
}

// The best time after each trial, as a multiple of the winner's; Infinity before the first that passes.
function bestSoFar(cell) {
  let best = Infinity;
  return cell.trials.map((trial) => (best = typeof trial === "number" ? Math.min(best, trial) : best));
}

const TRIAL = { title: "trial", format: plain, linear: true };
const staircase = (points) => points.flatMap((p, at) => (at ? [{ x: p.x, y: points[at - 1].y }, p] : [p]));

function trialChart(cell) {
  const points = (ratios) => ratios.map((ratio, at) => ({ x: at + 1, y: ratio * cell.median }));
  const series = [
    { line: true, points: staircase(points(bestSoFar(cell))) },
    { at: cell.device.at, points: points(cell.trials) },
  ];
  const plot = chart("trials", () => ({ title: "Trials", x: TRIAL, y: TIME, series }));
  return figureCard(
    `Trials: ${words(cell.counts)}`,
    null,
    plot,
    note(`${rowText(cell.row)}, on ${cell.device.label}. The line is the best so far.`),
  );
}

const LOG_LINES = 8; // the rest of a log is folded away

function logView(text) {
  const lines = text.split("\n");
  if (lines.length <= LOG_LINES + 2) return h("pre", text);
  const rest = lines.splice(LOG_LINES);
  const folded = h("details", h("summary", `${rest.length} more lines`), h("pre", rest.join("\n")));
  return [h("pre", lines.join("\n")), folded];
}

// One log, below all the configurations that gave it. Selecting one shows its commands.
function failureLog(cell, [status, log, trials], isOpen = false) {
  const again = h("div");
  function select([number, , run], pressed) {
    buttons.forEach((button) => button.setAttribute("aria-pressed", button === pressed));
    put(again, commands(cell, run, "--trial", number));
  }
  const buttons = trials.map((trial, at) =>
    h("button.link.trial", { onclick: () => select(trial, buttons[at]) }, texts[trial[1]]),
  );
  if (isOpen) select(trials[0], buttons[0]);
  return h(
    "div.failure",
    h("span.bad", words(status)),
    buttons.map((button) => [" ", button]),
    log > 0 && logView(texts[log]),
    again,
  );
}

function winnerFacts(cell) {
  const { row } = cell;
  const rated = (amount, unit) => {
    const format = (value) => metric(value, unit);
    return amount > 0 && `${format(amount / cell.median)} (${between(per(amount, cell), format)})`;
  };
  return [
    h("div.score", duration(cell.median), small(`median; 95% interval ${between(cell, duration)}`)),
    cell.doubts.map((doubt) => note(h("span.tag.warn", data.advice[doubt]))),
    facts({
      Arithmetic: rated(row.flops, "FLOP/s"),
      Memory: rated(row.bytes, "B/s"),
      "Of the limit": cell.share && [
        `${percent(cell.share)} ${texts[cell.shareNote]}`,
        cell.share > 1 && small(data.aboutShares),
      ],
      ...modelFacts(cell),
      [row.isModel ? "Run" : "Winner"]: `${cell.variant} ${texts[cell.config]}`,
      "Tied with": texts[cell.ties],
      "Best plain": cell.plain && duration(cell.plain),
      Weights: cell.prepare && `${duration(cell.prepare)} to prepare, once`,
      "Taken as constant": cell.constants.join(", "),
      Energy: cell.energy && metric(cell.energy, "J"),
      Error: cell.error != null && `${cell.error.toExponential(1)} relative to the reference`,
      Conditions: texts[cell.conditions],
    }),
  ];
}

function cellDetails(cell) {
  const { row, device } = cell;
  const others = (row.cells ?? []).filter((other) => other && other !== cell);
  const reproduce = cell.median
    ? commands(cell, cell.run)
    : !cell.failures.length && commands({ ...cell, replay: cell.model ? cell.replay : [] }, cell.run);
  return [
    h("div.line", h("h2", rowName(row)), h("button.button", { onclick: () => dialog.close() }, "Close")),
    h("div", key(device.at), deviceName(device)),
    cell.median ? winnerFacts(cell) : [h("div.score.bad", words(cell.status)), h("p", texts[cell.message])],
    reproduce && [h("h4", "Reproduce"), reproduce],
    cell.median && (cell.model ? slowestLayers(cell) : trialChart(cell)),
    cell.failures.map((failure, at) => failureLog(cell, failure, !cell.median && !at)),
    row.differs?.length > 0 &&
      h(
        "details",
        h("summary", `The other devices' conditions, which differ in ${row.differs.join(", ")}`),
        others.map((other) => small(`${other.device.label}: ${texts[other.conditions]}`)),
      ),
  ];
}

const opens = (cell) => ({ onclick: () => openCell(cell), ...tipped(() => cellTip(cell)) });

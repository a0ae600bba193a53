// One result in full, with the commands that reproduce it.

const dialog = document.querySelector("dialog");
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());

function command(title, pieces, ...more) {
  if (!pieces.length) return null;
  const text = h("pre", null, [...pieces.map((at) => texts[at]), ...more].join(" "));
  function copy({ target }) {
    getSelection().selectAllChildren(text); // which is all that a page without clipboard access can do
    navigator.clipboard?.writeText(text.textContent).then(
      () => put(target, "Copied"),
      () => put(target, "Selected"),
    );
  }
  return [small(title), h("div.command", null, text, h("button.button", { onclick: copy }, "Copy"))];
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
  return chart(() => ({ title: "Trials", x: TRIAL, y: TIME, series }));
}

const failureLog = (cell, [status, number, name, log, repeats], open) =>
  h(
    "details",
    { open },
    h("summary", null, h("span.bad", null, words(status)), ` ${name}`, repeats > 1 && ` and ${repeats - 1} more`),
    log > 0 && h("pre", null, texts[log]),
    command("Run this trial again", cell.replay, "--trial", number),
  );

function winnerFacts(cell) {
  const { row } = cell;
  const rated = (amount, unit) => {
    const format = (value) => metric(value, unit);
    return amount > 0 && `${format(amount / cell.median)} (${between(per(amount, cell), format)})`;
  };
  return [
    h("div.score", null, duration(cell.median), small(`median; 95% interval ${between(cell, duration)}`)),
    cell.doubts.map((doubt) => h("p.note", null, h("span.tag.warn", null, data.advice[doubt]))),
    facts({
      Arithmetic: rated(row.flops, "FLOP/s"),
      Memory: rated(row.bytes, "B/s"),
      "Of the limit": cell.share && `${percent(cell.share)} ${texts[cell.shareNote]}`,
      Winner: `${cell.variant} ${texts[cell.config]}`,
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

function openCell(cell) {
  const { row, device } = cell;
  const others = (row.cells ?? []).filter((other) => other && other !== cell);
  const where = device.origin && !device.recorded ? `, on the machine of ${device.origin}` : "";
  put(
    dialog,
    h(
      "div",
      null,
      h("div.line", null, h("h2", null, rowName(row)), h("button.button", { onclick: () => dialog.close() }, "Close")),
      h("div", null, key(device.at), deviceName(device)),
      cell.median
        ? winnerFacts(cell)
        : [h("div.score.bad", null, words(cell.status)), h("pre", null, texts[cell.message])],
      row.differs?.length > 0 && [
        h("h4", null, "The other devices' conditions"),
        others.map((other) => small(`${other.device.label}: ${texts[other.conditions]}`)),
      ],
      cell.replay.length + cell.run.length > 0 && h("h4", null, "Reproduce"),
      cell.median && command("From the record's own sources", cell.replay),
      command(`With the program as it is now${where}`, cell.run),
      cell.counts && h("h4", null, `Trials: ${words(cell.counts)}`),
      cell.median && trialChart(cell),
      cell.failures.map((failure, at) => failureLog(cell, failure, !cell.median && !at)),
    ),
  );
  document.getElementById("tip").hidden = true;
  dialog.showModal();
}

const opens = (cell) => ({ onclick: () => openCell(cell), ...tipped(() => cellTip(cell)) });

// The first screen: the verdict, the ranking and the heat map, all against the chosen baseline.

const BESIDE = 6; // more devices than this need the page's width for the heat map
const SPECIAL = "* Other arithmetic, tolerance or clock, or throttled. ";
const working = devices.filter((device) => rows.some((row) => row.cells[device.at]?.median));
const view = { baseline: working[0] ?? devices[0], alikeOnly: false };
const shownRows = () => rows.filter((row) => !(view.alikeOnly && row.differs.length));
const fastest = (row) => least(row.cells.map((cell) => cell?.median ?? Infinity));

// How many times as fast as the baseline, between the extremes that the two intervals allow.
function speed(row, device) {
  const [cell, base] = [row.cells[device.at], row.cells[view.baseline.at]];
  if (!cell?.median || !base?.median) return null;
  if (cell === base) return { median: 1, low: 1, high: 1 };
  return { median: base.median / cell.median, low: base.low / cell.high, high: base.high / cell.low };
}

// The ranking that ranking.py made for the chosen baseline, with the rows that it rests on.
function standings() {
  const common = shownRows().filter((row) => row.common && row.cells[view.baseline.at]?.median);
  const { entries, clear } = data.rankings[view.alikeOnly ? "alike" : "all"][view.baseline.at];
  return { common, clear, entries: entries.map((entry) => ({ ...entry, device: devices[entry.device] })) };
}

function verdict({ clear, entries }) {
  if (!working.length) return "No problem has a result";
  const [first, second] = entries.filter((entry) => entry.ranked);
  if (!first) return "No ranking: the devices have no problem in common";
  if (!second)
    return `${first.device.label} completed ${wonOn(first.device).length} of ${count(rows.length, "problem")}`;
  const lead = (other) => first.speed.median / other.speed.median;
  if (!clear) return `${first.device.label} and ${second.device.label} are too close to call`;
  const against = first.device === view.baseline ? second : entries.find((entry) => entry.device === view.baseline);
  return `${first.device.label} is fastest: ${times(lead(against))} the speed of ${against.device.label}`;
}

function rankingItem({ device, done, ranked, speed: score, wins }, at, { common, entries }) {
  const top = most(entries.map((entry) => entry.speed?.median ?? 0));
  const roof =
    device.roof && `peaks ${metric(device.roof.gflops * 1e9, "FLOP/s")}, ${metric(device.roof.gbps * 1e9, "B/s")}`;
  const bar = score && h("i", { style: `width:${(100 * score.median) / top}%;background:${colour(device.at)}` });
  return h(
    "li",
    null,
    h(
      "div.line",
      null,
      h("span.place", null, ranked ? String(at + 1) : "–"),
      h("span.who.name", null, device.name),
      score && h("span.score", null, times(score.median)),
    ),
    h(
      "div.line",
      null,
      small(
        [device.twin ? device.id : device.about, device.hardware].filter(Boolean).join(", "),
        " ",
        recordedTag(device),
      ),
      score && h("small.bounds", null, device === view.baseline ? "baseline" : between(score, figure)),
    ),
    h("div.track", null, bar),
    !ranked &&
      small(`Not ranked: ${done ? `has only ${done} of the ${common.length} problems` : "no result to compare"}`),
    ranked && h("small.why", null, [`Fastest on ${wins} of ${common.length}`, roof].filter(Boolean).join("; ")),
  );
}

function rankingNote({ common }) {
  const unlike = common.filter((row) => row.differs.length).length;
  const live = devices.some((device) => device.recorded) && devices.some((device) => !device.recorded) ? "live " : "";
  const narrowed = common.length < shownRows().filter((row) => row.common).length ? " and the baseline" : "";
  return small(
    `Geometric mean over the ${count(common.length, "problem")} that every working ${live}device${narrowed} completed.`,
    unlike > 0 && ` In ${unlike} of them the kernels, seed, method or budget differ.`,
  );
}

function heatTile(row, device, range) {
  const [cell, ratio] = [row.cells[device.at], speed(row, device)];
  if (!cell) return null;
  if (!cell.median)
    return h(
      "button.tile.none",
      opens(cell),
      h(cell.status === "failed" ? "span.bad" : "span", null, words(cell.status)),
    );
  const relative = ratio && device !== view.baseline;
  const unsure = relative && ratio.low <= 1 && ratio.high >= 1;
  const heat =
    working.length === 1
      ? Math.min(1, cell.share ?? 0)
      : relative && !unsure
        ? 0.12 + (0.88 * Math.abs(Math.log(ratio.median))) / range
        : 0;
  const signs = `${cell.special ? "*" : ""}${cell.doubts.length ? "?" : ""}`;
  const against = () => (relative ? `\n${times(ratio.median)} the baseline's speed (${between(ratio, figure)})` : "");
  return h(
    working.length > 1 && cell.median === fastest(row) ? "button.tile.best" : "button.tile",
    {
      style: `--heat:${heat.toFixed(3)};--hue:var(--${ratio?.median < 1 ? "slow" : "fast"})`,
      onclick: () => openCell(cell),
      ...tipped(() => `${cellTip(cell)}${against()}\n${cell.variant}`),
    },
    (relative ? `${unsure ? "≈" : ""}${times(ratio.median)}` : duration(cell.median)) + (signs && ` ${signs}`),
    small(relative ? duration(cell.median) : rate(cell)),
  );
}

function overview() {
  let range = 1;
  const [title, list, scaleKey] = [h("h1"), h("div"), h("span.scale")];
  const heat = table({
    kind: "heat",
    noun: "problem",
    items: shownRows,
    text: (row) => `${rowText(row)} ${row.differs.map((what) => `differs ${what}`)}`,
    columns: [
      { head: "Problem", value: rowText, show: rowName },
      ...devices.map((device) => ({
        head: deviceName(device),
        descending: true,
        value(row) {
          const median = row.cells[device.at]?.median;
          return device === view.baseline ? median : speed(row, device)?.median;
        },
        show: (row) => heatTile(row, device, range),
      })),
    ],
  });

  function update(change) {
    Object.assign(view, change);
    const ranking = standings();
    range = most([Math.log(4), ...won.map(({ row, device }) => Math.abs(Math.log(speed(row, device)?.median ?? 1)))]);
    put(title, verdict(ranking));
    put(
      list,
      h(
        "ol.ranking",
        null,
        ranking.entries.map((entry, at) => rankingItem(entry, at, ranking)),
      ),
      rankingNote(ranking),
    );
    put(scaleKey, working.length > 1 && ["slower", h("i"), "faster"]);
    heat.draw();
  }

  update();
  const recorded = devices.filter((device) => device.recorded).length;
  const days = devices
    .flatMap((device) => (device.recorded ? [] : device.dates.split(" to ")))
    .filter(Boolean)
    .sort();
  const baseline = choice(
    "Baseline",
    working.map((device) => device.label),
    (at) => update({ baseline: working[at] }),
    0,
    "baseline",
  );
  const alike = h("input", {
    type: "checkbox",
    id: "alike",
    onchange: (event) => update({ alikeOnly: event.target.checked }),
  });
  return [
    title,
    note(
      `${count(devices.length, "device")}${recorded ? ` (${recorded} recorded)` : ""}, ${count(rows.length, "problem")}`,
      days.length > 0 && `, measured ${[...new Set([days[0], days.at(-1)])].join(" to ")}`,
      ". Select any result for its interval and the command that reproduces it.",
    ),
    working.length > 1 &&
      h(
        "div.controls",
        null,
        baseline,
        rows.some((row) => row.differs.length) && h("label", null, alike, "Leave out rows that differ"),
      ),
    h(
      working.length > 1 && devices.length <= BESIDE ? "div.beside" : "div.stack",
      null,
      working.length > 1 && h("div.card", null, h("h3", null, "Ranking"), list),
      h(
        "div.card",
        null,
        h(
          "div.controls",
          null,
          h("h3", null, working.length > 1 ? "Speed against the baseline" : "Median time"),
          scaleKey,
          heat.filter,
        ),
        heat.view,
        note(
          working.length > 1 && "Bold is the row's fastest; ≈ means that the 95% intervals overlap. ",
          working.length === 1 && working[0].roof && "A deeper colour is nearer the device's limit. ",
          won.some((cell) => cell.special) && SPECIAL,
          won.some((cell) => cell.doubts.length) && "? A noisy or drifting time, or an overflow or underflow.",
        ),
      ),
    ),
  ];
}

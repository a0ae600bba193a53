// The data, and the small parts that every section uses. The scripts are joined in page.py's order.
// Text enters the page only through `h` and `s`, as text nodes and attribute values.

const data = JSON.parse(document.getElementById("data").textContent);
const { devices, texts } = data;
const rows = data.rows.filter((row) => !row.isModel); // a whole model has views of its own
const modelRows = data.rows.filter((row) => row.isModel);
const distinct = (values) => [...new Set(values)];
const programs = distinct(rows.map((row) => row.program));

const paper = { printing: false, redraws: [] }; // what is drawn differently for printing

function toCell(list, row, device) {
  if (!list) return null;
  const cell = { row, device };
  data.fields.forEach((name, at) => (cell[name] = list[at]));
  return cell;
}

devices.forEach((device, at) => {
  device.at = at;
  device.probes = device.probes.map((probe) => toCell(probe.cell, probe, device));
});
for (const row of data.rows) row.cells = row.cells.map((list, at) => toCell(list, row, devices[at]));
const deviceOf = (cell) => cell.device;
const cells = data.rows.flatMap((row) => row.cells.filter(Boolean));
const won = cells.filter((cell) => cell.median && !cell.row.isModel);
const wonOn = (device, program) =>
  rows.map((row) => row.cells[device.at]).filter((cell) => cell?.median && (!program || cell.row.program === program));

function setAll(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return element;
}

function put(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

// Gives a new element its content: an object of attributes, if it has any, and then its children.
function filled(element, [first, ...rest]) {
  return first?.constructor === Object ? put(setAll(element, first), rest) : put(element, first, rest);
}

// An HTML element; `tag` may carry classes, as in "div.card.scroll".
function h(tag, ...content) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length) element.className = classes.join(" ");
  return filled(element, content);
}

const s = (tag, ...content) => filled(document.createElementNS("http://www.w3.org/2000/svg", tag), content);

const sum = (values) => values.reduce((total, value) => total + value, 0);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const geomean = (values) => Math.exp(sum(values.map(Math.log)) / values.length);

// The geometric mean of estimates {median, low, high}, between those of their bounds.
const meanOf = (estimates) =>
  Object.fromEntries(["median", "low", "high"].map((key) => [key, geomean(estimates.map((each) => each[key]))]));

const WHOLE = new Intl.NumberFormat("en");
const figure = (value) =>
  value >= 99.95
    ? WHOLE.format(Math.round(value))
    : value >= 0.1
      ? value.toFixed(value >= 9.995 ? 1 : 2)
      : value.toPrecision(2);
const count = (n, noun) => `${WHOLE.format(n)} ${noun}${n === 1 ? "" : "s"}`;

// How many times as fast something is, in the words of cells.py.
function relation(speed) {
  const times = figure(Math.max(speed, 1 / speed));
  return times === "1.00" ? "as fast" : `${times}x ${speed > 1 ? "faster" : "slower"}`;
}

const inverse = ({ median, low, high }) => ({ median: 1 / median, low: 1 / high, high: 1 / low });
const span = (speed) => between(speed.median >= 1 ? speed : inverse(speed), figure);
const percent = (share) => `${Math.round(100 * share)}%`;
const words = (status) => status.replaceAll("_", " ");
const slug = (text) =>
  text
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .replace(/^-|-$/g, "");
const PREFIXES = ["n", "µ", "m", "", "k", "M", "G", "T", "P"];

function metric(value, unit, digits = figure, largest = "P") {
  const step = Math.max(0, Math.min(PREFIXES.indexOf(largest), Math.floor(Math.log10(value) / 3 + 1e-9) + 3));
  return value ? `${digits(value / 1000 ** (step - 3))} ${PREFIXES[step]}${unit}` : `0 ${unit}`;
}

const duration = (seconds, digits) => metric(seconds, "s", digits, "");
const between = ({ low, high }, format) => `${format(low)} to ${format(high)}`;
const bounded = (name, of) => ({ [name]: of?.median, [`${name} low`]: of?.low, [`${name} high`]: of?.high });

function binary(bytes) {
  const step = Math.max(0, Math.min(4, Math.floor(Math.log2(bytes) / 10)));
  return `${figure(bytes / 1024 ** step)} ${["B", "KiB", "MiB", "GiB", "TiB"][step]}`;
}

// `amount` for each second of a cell's time.
const per = (amount, cell) => ({ median: amount / cell.median, low: amount / cell.high, high: amount / cell.low });

// The rate that bounds the problem: arithmetic, unless there is little of it for each byte.
const rate = ({ row, median }) =>
  row.flops > 2 * row.bytes ? metric(row.flops / median, "FLOP/s") : metric(row.bytes / median, "B/s");

// Marks about the origin. Nine colours and four shapes tell 36 series apart.
const SHAPES = ["m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "m-3.5-3.5h7v7h-7z", "m0-5l4.5 8.5h-9z", "m0-5l5 5-5 5-5-5z"];
const colour = (at) => `var(--c${at % 9})`;
const marks = (at, places, opacity = 1) =>
  s("path", {
    class: "marks",
    d: places.map(([x, y]) => `M${x} ${y}${SHAPES[at % SHAPES.length]}`).join(""),
    style: `fill:${colour(at)};opacity:${opacity}`,
  });
const key = (at) => s("svg", { class: "key", viewBox: "-6 -6 12 12", "aria-hidden": true }, marks(at, [[0, 0]]));

const note = (...text) => h("p.note", text);
const small = (...text) => h("small", text);
const warning = (doubt) => h("span.tag.warn", { title: data.advice[doubt] }, doubt);
const bar = (share, paint) => h("div.track", h("i", { style: `width:${100 * share}%;background:${paint}` }));
const link = (onclick, ...text) => h("button.link", { onclick }, text);

// A device's name, above what the name leaves unsaid.
function deviceName(device, inFull = true) {
  const about = [!device.label.includes(device.platform) && device.platform, device.hardware]
    .filter(Boolean)
    .join(", ");
  return [h("span.name", device.label), inFull && small(about, " ", device.recorded && h("span.tag", device.dates))];
}

const inModels = ({ models = [] }) => models.length > 0 && `in ${models.join("; ")}`;
const rowText = (row) => [row.name, row.title, inModels(row)].filter(Boolean).join(", ");
const rowName = (row) => [
  row.name ? [row.name, small(row.title)] : row.title,
  inModels(row) && [" ", small(inModels(row))],
];

const fact = ([name, value]) => value && [h("dt", name), h("dd", value)];
const facts = (pairs) => h("dl", Object.entries(pairs).map(fact));

// A section's heading, its note and its cards, one below the other. Without any card there is no section.
function stacked(title, about, ...cards) {
  cards = cards.flat().filter(Boolean);
  return cards.length > 0 && [h("h2", title), about && note(about), h("div.stack", cards)];
}

function showTip(event, text) {
  const tip = document.getElementById("tip");
  tip.hidden = !text || Boolean(event.target.closest("dialog"));
  if (tip.hidden) return;
  tip.textContent = text;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.max(4, event.clientY - tip.offsetHeight - 10)}px`;
}

const cellTip = (cell) =>
  `${rowText(cell.row)}\n${cell.device.label}\n` +
  (cell.median ? `${duration(cell.median)} (${between(cell, duration)}), ${rate(cell)}` : words(cell.status));
const tipped = (text) => ({ onpointermove: (e) => showTip(e, text()), onpointerleave: (e) => showTip(e, "") });

// Saves tables as CSV, and any part of the page as SVG.

function saveButton(format, name, type, makeText) {
  function save() {
    const url = URL.createObjectURL(new Blob([makeText()], { type }));
    h("a", { href: url, download: `${slug(name)}.${format.toLowerCase()}` }).click();
    setTimeout(() => URL.revokeObjectURL(url), 60e3);
  }
  return h("button.button.save", { onclick: save, "aria-label": `Save ${name} as ${format}` }, `↓ ${format}`);
}

// A spreadsheet would run a text that starts like a formula, so that gets an apostrophe.
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = value.replaceAll("\r", " ").replace(/^(?=\s*[=+\-@])/, "'");
  return /[",\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

// A row is a list of objects, which hold its values by their columns' names. A value may be left out.
function asCsv(rows) {
  const namesAt = (at) => distinct(rows.flatMap((row) => Object.keys(row[at]).filter((name) => row[at][name] != null)));
  const names = (rows[0] ?? []).map((_, at) => namesAt(at));
  const lines = rows.map((row) => names.flatMap((own, at) => own.map((name) => row[at][name])));
  return [names.flat(), ...lines].map((line) => `${line.map(csvCell).join(",")}\n`).join("");
}

const csvButton = (name, makeRows) => saveButton("CSV", name, "text/csv", () => asCsv(makeRows()));

// Browsers give a mixed colour as color(srgb R G B), which drawing programs cannot read.
const asRgb = (colour) =>
  colour.replace(/^color\(srgb (\S+) (\S+) ([^\s)]+).*/, (_, ...parts) => {
    return `rgb(${parts.slice(0, 3).map((part) => Math.round(255 * part))})`;
  });

// The lines in which the browser has laid out a text node: [{text, box}].
function linesOf(node) {
  const [lines, range] = [[], new Range()];
  let at = 0;
  for (const character of node.data) {
    range.setStart(node, at);
    range.setEnd(node, (at += character.length));
    const box = range.getBoundingClientRect();
    if (lines.length && (!character.trim() || Math.abs(box.top - lines.at(-1).box.top) < 2))
      lines.at(-1).text += character;
    else if (character.trim() && box.width) lines.push({ text: character, box });
  }
  return lines;
}

// Copies a drawing with its styles written out, since the file has no style sheet.
function styledCopy(drawing) {
  const copy = drawing.cloneNode(true);
  const originals = drawing.querySelectorAll("*");
  copy.querySelectorAll("*").forEach((part, at) => {
    const style = getComputedStyle(originals[at]);
    part.removeAttribute("style");
    for (const name of ["fill", "stroke", "stroke-width", "opacity", "font-size"])
      part.setAttribute(name, asRgb(style.getPropertyValue(name)));
  });
  return copy;
}

// Draws an element as it is laid out: its backgrounds, texts and drawings, and so its title and legend too.
function asSvg(root) {
  root.classList.add("saving");
  const frame = root.getBoundingClientRect();
  const place = ({ left, top, width, height }) => ({ x: left - frame.left, y: top - frame.top, width, height });

  function drawText(node, style) {
    const font = { fill: asRgb(style.color), "font-size": style.fontSize, "font-weight": style.fontWeight };
    return linesOf(node).map(({ text, box }) => {
      const { x, y, height } = place(box);
      return s("text", { x, y: y + 0.8 * height, ...font }, text.replace(/[\0-\x1f]/g, " "));
    });
  }

  function draw(element) {
    const [style, box] = [getComputedStyle(element), place(element.getBoundingClientRect())];
    if (style.display === "none") return null;
    if (element instanceof SVGElement) return s("g", setAll(styledCopy(element), { ...box, overflow: "visible" }));
    const outline = style.outlineStyle === "dashed" && { stroke: asRgb(style.outlineColor), "stroke-dasharray": 3 };
    const fill = style.backgroundColor === "rgba(0, 0, 0, 0)" ? "none" : asRgb(style.backgroundColor);
    const ground =
      (outline || fill !== "none") && s("rect", { ...box, rx: parseFloat(style.borderRadius), fill, ...outline });
    if (element.tagName === "SELECT") {
      const font = { fill: asRgb(style.color), "font-size": style.fontSize };
      return s("text", { x: box.x, y: box.y + 0.68 * box.height, ...font }, element.selectedOptions[0].text);
    }
    return [ground, [...element.childNodes].map((node) => (node instanceof Text ? drawText(node, style) : draw(node)))];
  }

  const size = { width: frame.width, height: frame.height, viewBox: `0 0 ${frame.width} ${frame.height}` };
  const drawing = s("svg", { ...size, "font-family": getComputedStyle(root).fontFamily }, draw(root));
  root.classList.remove("saving");
  return new XMLSerializer().serializeToString(drawing);
}

// A button that saves the card that it is in.
function svgButton(name) {
  const button = saveButton("SVG", name, "image/svg+xml", () => asSvg(button.closest(".card")));
  return button;
}

// A card that can be saved as a picture.
const figureCard = (title, controls, ...content) =>
  h("div.card", h("div.controls", h("h3", title), controls, svgButton(title)), content);

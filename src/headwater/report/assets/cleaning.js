
const changes = data.changes.map(([key, time, column, change, before, after, detail]) => ({
  key, time, column, change, before, after, detail,
}));
let length = 20;

function curve(name, packed, colorName, yaxis) {
  const [steps, y] = packed ?? [[], []];
  let seconds = 0;
  return { ...line(name, steps.map((step) => local(1000 * (seconds += step))), y, colorName, 1.2), yaxis };
}

function marks(name, found, value, colorName, symbol, yaxis) {
  const shown = found.filter((change) => change[value] !== null);
  return {
    name, yaxis, x: shown.map((change) => local(change.time)), y: shown.map((change) => change[value]),
    text: shown.map((change) => change.change), mode: "markers", marker: { color: color(colorName), symbol, size: 8 },
  };
}

function drawCurves(around) {
  if (!byId("series")) return;
  const [key, column, , before, after] = data.series[byId("series").value];
  const own = changes.filter((change) => change.key === key && change.column === column);
  const traces = [
    curve("Before", before, "week", "y2"),
    marks("Changed", own, "before", "bad", "x", "y2"),
    curve("After", after, "ours", "y"),
    marks("Filled", own.filter((change) => change.change === "filled"), "after", "day", "circle", "y"),
  ];
  const reach = before && (1000 * before[0].slice(1).reduce((sum, step) => sum + step, 0)) / 40;
  const range = around ? { range: [local(around - reach), local(around + reach)] } : { autorange: true };
  const axis = { gridcolor: color("line"), zerolinecolor: color("line"), automargin: true, hoverformat: ".6~g" };
  plot("curves", traces, { type: "date", ...range }, { ...axis, domain: [0, 0.47] }, {
    yaxis2: { ...axis, domain: [0.53, 1] }, hovermode: "closest",
  });
}

function drawTable() {
  if (!byId("changes")) return;
  const wanted = byId("search").value.toLowerCase();
  const found = changes.filter((c) => `${c.key} ${c.column} ${c.change}`.toLowerCase().includes(wanted));
  const number = (value) => value?.toLocaleString("en", { maximumSignificantDigits: 9 });
  const body = byId("changes").tBodies[0];
  body.replaceChildren();
  for (const change of found.slice(0, length)) {
    const row = body.insertRow();
    const time = change.time === null ? "" : local(change.time).slice(0, 19);
    const cells = [change.key, time, change.column ?? "whole row", change.change];
    for (const text of [...cells, number(change.before) ?? change.detail, number(change.after)]) {
      row.insertCell().textContent = text ?? "–";
    }
    const place = data.series.findIndex(([key, column]) => key === change.key && column === (change.column ?? column));
    if (place >= 0 && time) {
      const link = Object.assign(document.createElement("button"), { className: "link", textContent: time });
      link.onclick = () => {
        byId("series").value = place;
        drawCurves(change.time);
        byId("curves").scrollIntoView({ block: "center" });
      };
      row.cells[1].replaceChildren(link);
    }
  }
  byId("shown").textContent = `Showing ${body.rows.length} of ${found.length.toLocaleString("en")}.`;
  byId("more").hidden = found.length <= length;
}

data.series.forEach(([key, column, count], place) => {
  byId("series").append(new Option(`${key}: ${column} (${count.toLocaleString("en")} changed)`, place));
});
if (byId("series")) byId("series").onchange = () => drawCurves();
if (byId("changes")) {
  byId("search").oninput = drawTable;
  byId("more").onclick = () => {
    length += 200;
    drawTable();
  };
}
matchMedia("(prefers-color-scheme: dark)").onchange = () => drawCurves();
drawCurves();
drawTable();

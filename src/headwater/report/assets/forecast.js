
const devices = data.devices.map(([name, figures, curve], index) => ({
  name, curve, index, ...Object.fromEntries(data.figures.map((figure, i) => [figure, figures[i]])),
}));
const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const table = { sort: "mean_size", direction: -1, length: 15 };

function unpack([first, step, low, high, text]) {
  const bytes = new DataView(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);
  const count = bytes.byteLength / 10;
  const numbers = (row) => Array.from({ length: count }, (_, i) => bytes.getUint16(2 * (row * count + i), true));
  const values = (row) => numbers(row).map((n) => (n === 0xffff ? null : low + ((high - low) * n) / 0xfffe));
  const ms = numbers(0).map((n) => first + n * step);
  return { ms, forecast: values(1), lower: values(2), upper: values(3), actual: values(4) };
}

function drawCurve() {
  const curve = unpack(devices[byId("device").value].curve);
  const x = curve.ms.map(local);
  const edge = { x, mode: "lines", line: { width: 0, color: color("band") } };
  const traces = [
    { ...edge, name: "Lower", y: curve.lower, showlegend: false, legendgroup: "band" },
    { ...edge, name: "90% interval", y: curve.upper, fill: "tonexty", fillcolor: color("band"), legendgroup: "band" },
    line("Actual", x, curve.actual, "text", 1.2),
    line("Forecast", x, curve.forecast, "ours"),
  ];
  const now = local(data.lastIssued);
  const marker = {
    type: "line", x0: now, x1: now, yref: "paper", y0: 0, y1: 1, line: { color: color("muted"), width: 1, dash: "dot" },
  };
  const label = { x: now, yref: "paper", y: 1, yanchor: "bottom", text: "Latest issue", showarrow: false };
  const current = curve.ms.at(-1) > data.lastIssued;
  plot("curve", traces, { type: "date" }, { hoverformat: ".4~g" }, {
    shapes: current ? [marker] : [], annotations: current && innerWidth > 700 ? [label] : [],
  });
}

function drawFleet() {
  const longest = Math.max(...data.leads.x);
  const [size, unit] = [[864e5, "Days", 4], [36e5, "Hours", 2], [6e4, "Minutes", 2], [1e3, "Seconds", 0]]
    .find(([length, , fewest]) => longest >= fewest * length);
  const views = [
    ["leads", "coverage-leads", data.leads, data.leads.x.map((ms) => ms / size), { title: { text: `${unit} ahead` } }],
    ["learning", "coverage-periods", data.periods, data.periods.x.map(local), { type: "date" }],
  ];
  for (const [errorId, coverageId, figures, x, xaxis] of views) {
    const share = { tickformat: ".1~%", hoverformat: ".1%" };
    plot(errorId, [
      line("headwater", x, figures.relative_error, "ours", 2.5),
      line(data.baselines.last_day, x, figures.last_day_error, "day", 1.3),
      line(data.baselines.last_week, x, figures.last_week_error, "week", 1.3),
    ], xaxis, { ...share, rangemode: "tozero" });
    const aim = {
      type: "line", xref: "paper", x0: 0, x1: 1, y0: 0.9, y1: 0.9, line: { color: color("muted"), width: 1, dash: "dot" },
    };
    const range = [Math.min(0.7, ...figures.coverage) - 0.02, 1.01];
    plot(coverageId, [line("Coverage", x, figures.coverage, "ours")], xaxis, { ...share, range }, {
      shapes: [aim], margin: { l: 10, r: 10, t: 10, b: 10 },
    });
  }
}

const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const percent = (value) => `${(100 * value).toFixed(1)}%`;
const change = (value) => `${Math.abs(100 * value).toFixed(0)}% ${value <= 0 ? "less" : "more"}`;
const formats = {
  mean_size: number, mean_error: number, relative_error: percent,
  versus_last_day: change, versus_last_week: change, coverage: percent, bias: (value) => percent(value).replace("-0.0", "0.0"),
};

function drawTable() {
  const wanted = byId("search").value.toLowerCase();
  const found = devices.filter((device) => device.name.toLowerCase().includes(wanted));
  const { sort, direction } = table;
  found.sort((a, b) => (sort === "name"
    ? direction * byName(a.name, b.name)
    : (a[sort] === null) - (b[sort] === null) || direction * (a[sort] - b[sort])));
  const body = byId("devices").tBodies[0];
  body.replaceChildren();
  for (const device of found.slice(0, table.length)) {
    const row = body.insertRow();
    row.classList.toggle("chosen", String(device.index) === byId("device").value);
    const link = Object.assign(document.createElement("button"), { className: "link", textContent: device.name });
    link.onclick = () => {
      byId("device").value = device.index;
      choose();
      byId("curve").scrollIntoView({ block: "center" });
    };
    row.insertCell().append(link);
    for (const figure of data.figures) {
      const cell = row.insertCell();
      cell.textContent = device[figure] === null ? "–" : formats[figure](device[figure]);
      cell.classList.toggle("bad", figure.startsWith("versus") && device[figure] > 0);
    }
  }
  byId("shown").textContent = `Showing ${body.rows.length} of ${found.length.toLocaleString("en")}.`;
  byId("more").hidden = found.length <= table.length;
  for (const button of document.querySelectorAll("[data-sort]")) {
    button.parentNode.ariaSort = button.dataset.sort !== sort ? "none" : direction > 0 ? "ascending" : "descending";
  }
}

function choose() {
  drawCurve();
  drawTable();
}

function draw() {
  choose();
  if (byId("leads")) drawFleet();
}

for (const device of [...devices].sort((a, b) => byName(a.name, b.name))) {
  byId("device").append(new Option(device.name, device.index));
}
byId("device").value = 0;
byId("device").onchange = choose;
byId("search").oninput = drawTable;
byId("more").onclick = () => {
  table.length += 100;
  drawTable();
};
for (const button of document.querySelectorAll("[data-sort]")) {
  button.onclick = () => {
    const { sort } = button.dataset;
    table.direction = sort === table.sort ? -table.direction : sort === "name" ? 1 : -1;
    table.sort = sort;
    drawTable();
  };
}
matchMedia("(prefers-color-scheme: dark)").onchange = draw;
draw();


const OWN = "its own";
const models = unique(data.entries.map((entry) => entry.model));
const sets = unique(data.entries.map((entry) => entry.features)).filter((name) => name !== OWN);

function drawAblation(figure, yaxis) {
  const x = sets.length ? sets : [OWN];
  const traces = models.map((model, i) => {
    const entries = data.entries.filter((entry) => entry.model === model);
    const own = entries[0].features === OWN;
    return {
      name: plain(model), x, y: own ? x.map(() => entries[0][figure]) : entries.map((entry) => entry[figure]),
      mode: own && sets.length ? "lines" : "lines+markers", line: { color: tint(i), dash: own ? "dot" : "solid" },
    };
  });
  plot("ablation", traces, { type: "category" }, yaxis);
}

function drawCurves(figure, yaxis) {
  const model = models[byId("compare").value];
  const shown = data.entries.filter((entry) => (model ? entry.model === model : [OWN, "+ calendar"].includes(entry.features)));
  const traces = shown.map((entry, i) => ({
    name: plain(model ? entry.features : entry.model), x: entry.curve.time.map(local), y: entry.curve[figure],
    mode: "lines", line: { color: tint(i), width: 1.8 },
  }));
  const start = local(data.start);
  const warmUp = {
    type: "rect", x0: traces[0].x[0], x1: start, yref: "paper", y0: 0, y1: 1, fillcolor: color("band"), line: { width: 0 },
    layer: "below", label: { text: "Warm-up", textposition: "top left" },
  };
  plot("curves", traces, { type: "date" }, yaxis, { shapes: start > warmUp.x0 ? [warmUp] : [] });
}

function drawImportance() {
  const { feature, alone, added } = data.importance;
  const bar = (name, x, colorName) => ({ name, x, y: feature.map(plain), type: "bar", orientation: "h", marker: { color: color(colorName) } });
  byId("importance").style.height = `${80 + 20 * feature.length}px`;
  plot("importance", [bar("Beyond the others", added, "ours"), bar("Alone", alone, "week")],
    { tickformat: ".0%", hoverformat: ".1%" }, { autorange: "reversed", type: "category", dtick: 1 }, { hovermode: "y unified" });
}

function drawTable() {
  const body = byId("scores").tBodies[0];
  for (const entry of data.entries) {
    const row = body.insertRow();
    row.classList.toggle("chosen", entry.step === data.best);
    const figures = [...Object.keys(data.figures), "fallback"].map((name) => {
      if (entry[name] === null) return "–";
      return ["mape", "fallback"].includes(name) ? `${(100 * entry[name]).toFixed(1)}%` : entry[name].toPrecision(4);
    });
    for (const text of [entry.model, entry.features, ...figures]) row.insertCell().textContent = text;
  }
}

function draw() {
  const figure = byId("figure").value;
  const yaxis = { title: { text: data.figures[figure] }, hoverformat: ".4~g" };
  if (figure === "mape") Object.assign(yaxis, { tickformat: ".1~%", hoverformat: ".1%" });
  drawAblation(figure, yaxis);
  drawCurves(figure, yaxis);
  if (byId("importance")) drawImportance();
}

byId("compare").append(new Option("The models, with all features", "models"));
models.forEach((model, i) => {
  if (data.entries.some((entry) => entry.model === model && entry.features !== OWN)) {
    byId("compare").append(new Option(`The features of ${model}`, i));
  }
});
byId("figure").onchange = byId("compare").onchange = matchMedia("(prefers-color-scheme: dark)").onchange = draw;
drawTable();
draw();

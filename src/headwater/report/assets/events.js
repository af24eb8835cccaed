
const events = data.events.map(([device, kind, start, end, score, detail, context]) => ({ device, kind, start, end, score, detail, context }));
const kinds = unique(events.map((event) => event.kind)).sort();
const worst = events.filter((event) => Object.keys(event.context ?? {}).length).slice(0, 6);
const minutes = (ms) => local(ms).slice(0, 16);
let tableLength = 15;

function lasted({ start, end }) {
  if (end === null) return "still open";
  const [size, unit] = [[864e5, "d"], [36e5, "h"], [6e4, "min"], [1e3, "s"]].find(([ms]) => end - start >= 2 * ms || ms === 1e3);
  return `${Math.round((end - start) / size)} ${unit}`;
}

function drawTimeline() {
  const counts = Map.groupBy(events, (event) => event.device);
  const rows = [...counts.keys()].sort((a, b) => counts.get(b).length - counts.get(a).length).slice(0, 40);
  const traces = kinds.map((kind, i) => {
    const own = events.filter((event) => event.kind === kind && rows.includes(event.device));
    const thrice = (values) => own.flatMap(values);
    return {
      name: plain(kind), mode: "lines+markers", line: { color: tint(i), width: 5 }, marker: { size: thrice(() => [7, 0, 0]), opacity: 1, line: { width: 0 } },
      x: thrice((event) => [local(event.start), local(event.end ?? data.last), null]),
      y: thrice((event) => [rows.indexOf(event.device), rows.indexOf(event.device), null]),
      text: thrice((event) => [plain(event.detail), plain(event.detail), ""]), hovertemplate: "%{x}<br>%{text}",
    };
  });
  byId("timeline").style.height = `${130 + 18 * rows.length}px`;
  const names = { tickvals: rows.map((_, i) => i), ticktext: rows.map(plain), range: [rows.length, -1], zeroline: false };
  plot("timeline", traces, { type: "date" }, names, { hovermode: "closest", showlegend: true });
}

function drawWorst() {
  byId("worst").replaceChildren();
  worst.forEach((event, i) => {
    const make = (tag, fields) => Object.assign(document.createElement(tag), fields);
    const card = byId("worst").appendChild(make("section", { className: "card" }));
    card.append(make("h2", { textContent: `${event.device}: ${event.kind}` }), make("p", { className: "hint", textContent: event.detail }),
      make("div", { className: "chart short", id: `worst-${i}` }));
    // Sensors may differ in scale, so each has an axis of its own, of which the first is shown.
    const traces = Object.entries(event.context).map(([name, [times, values]], place) => ({
      name: plain(name), x: times.map(local), y: values, mode: "lines", yaxis: `y${place ? place + 1 : ""}`, line: { color: tint(place), width: 1.4 },
    }));
    const [x0, x1] = [event.start, event.end ?? data.last].map(local);
    const span = { type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, layer: "below", fillcolor: color("bad"), opacity: 0.2, line: { color: color("bad"), width: 3 } };
    const hidden = { overlaying: "y", visible: false };
    plot(`worst-${i}`, traces, { type: "date" }, { hoverformat: ".4~g" }, {
      shapes: [span], yaxis2: hidden, yaxis3: hidden, margin: { l: 10, r: 10, t: traces.length > 1 ? 30 : 8, b: 10 },
    });
  });
}

function drawTable() {
  const wanted = byId("search").value.toLowerCase();
  const found = events.filter((event) => [event.kind, ""].includes(byId("kind").value) && `${event.device} ${event.detail}`.toLowerCase().includes(wanted));
  const body = byId("events").tBodies[0];
  body.replaceChildren();
  for (const event of found.slice(0, tableLength)) {
    const row = body.insertRow();
    const link = Object.assign(document.createElement("button"), { className: "link", textContent: event.device });
    link.onclick = () => {
      worst.splice(worst.includes(event) ? worst.indexOf(event) : -1, 1);
      worst.unshift(event);
      drawWorst();
      byId("worst").scrollIntoView();
    };
    row.insertCell().append(Object.keys(event.context ?? {}).length ? link : event.device);
    for (const text of [event.kind, minutes(event.start), lasted(event), event.score ?? "–", event.detail]) row.insertCell().textContent = text;
  }
  byId("shown").textContent = `Showing ${body.rows.length} of ${found.length.toLocaleString("en")}.`;
  byId("more").hidden = found.length <= tableLength;
}

function drawClusters() {
  const { time, cluster, share, centres } = data.clusters[byId("device").value][1];
  const traces = unique(cluster).sort((a, b) => a - b).map((number) => {
    const own = (values) => values.filter((_, i) => cluster[i] === number);
    return {
      name: `Cluster ${number}`, x: own(time).map(local), y: own(centres[byId("sensor").value]), mode: "markers",
      marker: { color: tint(number - 1), size: own(share).map((part) => 3 + 17 * Math.sqrt(part)) },
    };
  });
  plot("clusters", traces, { type: "date" }, { hoverformat: ".4~g" }, { showlegend: true });
}

function drawGraph() {
  const devices = data.graph;
  const shared = (names) => unique(devices.flatMap(names));
  const left = [...shared((device) => device.sensors), ...shared((device) => device.attributes)];
  const right = kinds.filter((kind) => devices.some((device) => kind in device.kinds));
  const spread = (names, name) => (names.indexOf(name) + 0.5) / names.length;
  const edges = [];
  const clusters = [];
  const link = (x, y, width) => edges.push({ x, y, mode: "lines", line: { color: color("week"), width }, opacity: 0.45, hoverinfo: "skip", showlegend: false });
  for (const device of devices) {
    const y = spread(devices, device);
    for (const name of [...device.sensors, ...device.attributes]) link([0, 1], [spread(left, name), y], 1);
    for (const [kind, count] of Object.entries(device.kinds)) link([1, 2], [y, spread(right, kind)], 1 + Math.log2(count));
    device.clusters.forEach((number, i) => {
      clusters.push({ x: 0.95 - 0.035 * i, y: y + 0.3 / devices.length, text: `${plain(device.name)}, cluster ${number}` });
      link([1, clusters.at(-1).x], [y, clusters.at(-1).y], 1);
    });
  }
  const nodes = (name, x, all, own, textposition, marker) => ({
    name, x: own.map(() => x), y: own.map((item) => spread(all, item)), text: own.map((item) => plain(item.name ?? item)),
    mode: "markers+text", textposition, textfont: { color: color("text") }, marker: { size: 13, ...marker }, hoverinfo: "text",
  });
  byId("graph").style.height = `${90 + 42 * Math.max(devices.length, left.length / 2, right.length / 2, 3)}px`;
  plot("graph", [
    ...edges,
    nodes("Sensor", 0, left, shared((device) => device.sensors), "middle left", { color: tint(2) }),
    nodes("Attribute", 0, left, shared((device) => device.attributes), "middle left", { color: tint(4), symbol: "square" }),
    nodes("Device", 1, devices, devices, "top center", { color: tint(0) }),
    { name: "Cluster", ...Object.fromEntries(["x", "y", "text"].map((field) => [field, clusters.map((node) => node[field])])), mode: "markers", hoverinfo: "text", marker: { color: tint(5), size: 7 } },
    nodes("Events", 2, right, right, "middle right", { color: tint(1), symbol: "diamond" }),
  ], { visible: false, range: [-0.6, 2.5] }, { visible: false, range: [1.03, -0.03] }, { hovermode: "closest" });
}

function draw() {
  if (events.length) [drawTimeline, drawWorst, drawTable].forEach((part) => part());
  if (data.clusters.length) drawClusters();
  drawGraph();
}

if (events.length) {
  for (const kind of kinds) byId("kind").append(new Option(kind));
  byId("kind").onchange = byId("search").oninput = drawTable;
  byId("more").onclick = () => {
    tableLength += 100;
    drawTable();
  };
}
byId("patterns").hidden = !data.clusters.length;
data.clusters.forEach(([name], i) => byId("device").append(new Option(name, i)));
for (const name of Object.keys(data.clusters[0]?.[1].centres ?? {})) byId("sensor").append(new Option(name, name));
byId("device").onchange = byId("sensor").onchange = drawClusters;
matchMedia("(prefers-color-scheme: dark)").onchange = draw;
draw();

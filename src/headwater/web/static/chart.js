"use strict";

// A chart that keeps itself up to date, and fetches finer rows when it is zoomed.

let plotly;
const loadPlotly = () =>
  (plotly ??= new Promise((onload, onerror) => {
    document.head.append(make("script", { src: document.querySelector("meta[name=plotly]").content, onload, onerror }));
  }));

customElements.define("hw-chart", class extends HTMLElement {
  async connectedCallback() {
    this.paper = make("div");
    this.message = make("p", { className: "busy" }, "Loading.");
    this.append(this.paper, this.message);
    this.role = "figure";
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.isConnected && this.chart && this.draw(this.chart));
    loadPlotly();
    if (this.hasAttribute("data")) await this.draw(JSON.parse(this.getAttribute("data")));
    else keepFresh(this, 3, () => this.refresh());
  }

  async refresh() {
    try {
      const text = await inTurn(async () => (await ask(this.getAttribute("src") + (this.zoom ?? ""))).text());
      if (text !== this.text) await this.draw(JSON.parse((this.text = text)));
    } catch (error) {
      this.text = "";
      this.say(error.message);
    }
  }

  say(text) {
    Object.assign(this.message, { textContent: text, className: "", hidden: !text });
  }

  async draw(chart) {
    this.chart = chart;
    if (!chart.lines.length && !this.zoom) return this.say(chart.note || "No rows in this span yet. They appear as they come.");
    await loadPlotly();
    // As Plotly knows no zones, a moment is shifted to what the clock showed then.
    const stamp = (ms) => new Date(ms - new Date(ms).getTimezoneOffset() * 6e4).toISOString().slice(0, -1);
    const edge = { mode: "lines", line: { width: 0, color: color("band") }, legendgroup: "band" };
    const traces = chart.lines.map(({ name, role, x, y }, index) => {
      const trace = line(plain(name), x.map(stamp), y, role === "actual" ? "text" : "ours", role === "forecast" ? 2 : 1.4);
      if (!role && index) trace.line.color = tint(index);
      trace.showlegend = chart.lines.length > 1 && role !== "lower" && chart.lines.findIndex((own) => own.name === name) === index;
      if (role === "upper") return { ...trace, ...edge, fill: "tonexty", fillcolor: color("band"), hovertemplate: "Upper: %{y}<extra></extra>" };
      return role === "lower" ? { ...trace, ...edge } : trace;
    });
    const shapes = chart.events.map(({ start, end }) => ({
      type: "rect", x0: stamp(start), x1: stamp(end), yref: "paper", y0: 0, y1: 1, layer: "below", opacity: 0.16, fillcolor: color("bad"), line: { color: color("bad"), width: 2 },
    }));
    const annotations = (chart.events.length < 6 ? chart.events : []).map(({ kind, start }, index) => ({
      x: stamp(start), yref: "paper", y: 1, yshift: -14 * (index % 3), xanchor: "right", yanchor: "top", text: plain(kind ?? ""), showarrow: false, font: { color: color("bad"), size: 11 },
    }));
    const isNew = !this.paper.data;
    const margin = { l: 10, r: 10, t: traces.length > 1 ? 30 : 10, b: 10 };
    const isDot = chart.span && chart.lines.every(({ x }) => x.length < 2);
    if (chart.note) annotations.push({ text: plain(chart.note), xref: "paper", yref: "paper", x: 1, y: 0, showarrow: false, bgcolor: color("card") });
    plot(this.paper, traces, { type: "date", ...(isDot && { range: [chart.span[0], chart.span[1] + (chart.span[1] - chart.span[0]) / 20].map(stamp) }) }, { hoverformat: ".4~g", fixedrange: true }, { shapes, annotations, margin, uirevision: 1, dragmode: matchMedia("(hover: hover)").matches && "zoom" });
    this.say("");
    if (isNew && this.hasAttribute("src")) this.paper.on("plotly_relayout", (change) => this.zoomed(change));
  }

  zoomed(change) {
    if (!Object.keys(change).some((name) => name.startsWith("xaxis."))) return;
    const moment = (text) => new Date(text.includes(" ") ? text.replace(" ", "T").replace(/T\d\d$/, "$&:00") : `${text}T00:00`).toISOString();
    const [start, end] = this.paper.layout.xaxis.range;
    const zoom = change["xaxis.autorange"] ? undefined : `&${new URLSearchParams({ start: moment(start), end: moment(end) })}`;
    if (zoom === this.zoom) return;
    for (const chart of document.querySelectorAll("hw-chart[src]")) {
      chart.zoom = zoom;
      if (chart !== this && chart.paper.data) Plotly.relayout(chart.paper, zoom ? { "xaxis.range": [start, end] } : change);
      chart.refresh();
    }
  }
});

"use strict";

// A chart that keeps itself up to date, and fetches finer rows when it is zoomed. Plotly would take a second to load.

const TINTS = ["var(--ours)", "#d9822b", "#2a9d62", "#c2478f", "#7d62d9", "#1aa3a8", "#b0982a", "#8a94a0", "#d6453d", "#8c5a3c"];
const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 36e5, 864e5];
const STEPS = [1, 10, 100, ...[1, 5, 15].flatMap((n) => [n * SECOND, n * MINUTE]), HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 7 * DAY, 14 * DAY].sort((a, b) => a - b);
const figure = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 }).format;

function valueTicks(low, high, count) {
  const rough = (high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((times) => times * power >= rough), first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step + 0);
}

// On round readings of the local clock.
function timeTicks(start, end, count) {
  const step = STEPS.find((own) => own >= (end - start) / count), date = new Date(start), ticks = [];
  const months = Math.ceil((end - start) / count / (30.5 * DAY));
  if (!step) date.setDate(1);
  if (!step || step >= MINUTE) date.setHours(0, 0, 0, 0);
  else date.setTime(Math.floor(start / step) * step);
  while (date <= end) {
    const isMidnight = !(date.getHours() || date.getMinutes() || date.getSeconds() || date.getMilliseconds());
    const clock = { hour: "2-digit", minute: "2-digit", ...(step < MINUTE && { second: "2-digit" }), ...(step < SECOND && { fractionalSecondDigits: 3 }) };
    const parts = !step ? { month: "short", year: "numeric" } : isMidnight ? { day: "numeric", month: "short" } : clock;
    if (date >= start) ticks.push([+date, date.toLocaleString("en-GB", parts)]);
    if (!step) date.setMonth(date.getMonth() + months);
    else if (step >= DAY) date.setDate(date.getDate() + step / DAY);
    else if (step > HOUR) date.setHours(date.getHours() + step / HOUR);
    else date.setTime(+date + step);
  }
  return ticks;
}

customElements.define("hw-chart", class extends HTMLElement {
  chart = { lines: [], events: [] };

  connectedCallback() {
    this.legend = make("div", { className: "legend" });
    this.paper = drawn("svg");
    this.tip = make("div", { className: "tip", hidden: true });
    this.message = make("p", { className: "busy" }, "Loading.");
    this.append(this.legend, this.paper, this.tip, this.message);
    Object.assign(this, { role: "figure", tabIndex: 0 });
    new ResizeObserver(() => this.chart.lines.length && this.draw()).observe(this.paper);
    this.paper.onpointermove = this.paper.onpointerdown = (event) => this.point(event);
    this.paper.onpointerup = (event) => this.release(event);
    this.paper.onpointerleave = this.onblur = () => this.tell(null);
    this.ondblclick = () => this.zoomAll(null);
    this.onkeydown = (event) => this.key(event);
    if (this.hasAttribute("data")) this.show(JSON.parse(this.getAttribute("data")));
    else keepFresh(this, 3, () => this.refresh());
  }

  async refresh() {
    const [start, end] = (this.zoom ?? []).map((ms) => new Date(ms).toISOString());
    try {
      const text = await inTurn(async () => (await ask(this.getAttribute("src") + (start ? `&${new URLSearchParams({ start, end })}` : ""))).text());
      if (text !== this.text) this.show(JSON.parse((this.text = text)));
    } catch (error) {
      Object.assign(this.message, { textContent: error.message, className: "", hidden: false });
      this.text = "";
    }
  }

  show(chart) {
    const textContent = chart.note || "No rows in this span yet. They appear as they come.";
    Object.assign(this.message, { textContent, className: "", hidden: chart.lines.length > 0 });
    chart.lines.forEach((line, index) => (line.tint = { actual: "var(--text)", upper: "var(--band)" }[line.role] ?? TINTS[line.role ? 0 : index % TINTS.length]));
    const named = new Map(chart.lines.filter(({ role }) => role !== "lower").map((line) => [line.name, line]));
    const entry = ({ name, role, tint }) => make("span", {}, make("i", { className: role, style: `background: ${tint}` }), name);
    const back = make("button", { className: "small", onclick: () => this.zoomAll(null) }, "Zoom out");
    this.legend.replaceChildren(...(named.size > 1 ? [...named.values()].map(entry) : []), make("span", { className: "push" }, (named.size && chart.note) || ""), ...(this.zoom ? [back] : []));
    this.chart = chart;
    chart.lines.length ? this.draw() : this.paper.replaceChildren();
  }

  draw() {
    const { lines, events, span } = this.chart, { width, height } = this.paper.getBoundingClientRect();
    if (width < 150 || height < 60) return; // it is hidden, or has been taken off the page
    const extent = (values) => values.reduce(([low, high], value) => (value === null ? [low, high] : [Math.min(low, value), Math.max(high, value)]), [Infinity, -Infinity]);
    let [start, end] = this.zoom ?? extent(lines.flatMap(({ x }) => x));
    if (start === end) start = Math.min(span?.[0] ?? Infinity, end - MINUTE);
    const [least, most] = extent(lines.flatMap(({ y }) => y)), room = Math.max((most - least) * 0.06, Math.abs(most) * 1e-5) * (most > least) || Math.abs(most) / 10 || 1;
    const levels = valueTicks(least - room, most + room, height / 45);
    const left = 14 + 7 * Math.max(...levels.map((level) => figure(level).length)), right = width - 8, bottom = height - 22;
    const across = (ms) => left + ((ms - start) / (end - start)) * (right - left);
    const up = (value) => bottom - ((value - least + room) / (most - least + 2 * room)) * bottom;
    const points = ({ x, y }) => x.map((ms, index) => (y[index] === null ? null : `${across(ms).toFixed(1)},${up(y[index]).toFixed(1)}`));
    const stroke = (line, index) => {
      const own = points(line);
      if (line.role === "upper") return drawn("path", { class: "band", d: `M${own.join(" ")} ${points(lines[index - 1]).reverse().join(" ")}Z` });
      const d = own.map((point, place) => (point ? (own[place - 1] ? `L${point}` : `M${point}h0`) : "")).join("");
      return line.role === "lower" ? "" : drawn("path", { class: `line ${line.role} ${own.length < 2 ? "dot" : ""}`, d, style: `stroke: ${line.tint}` });
    };
    const shade = (event, index) => {
      const x = Math.max(across(event.start), left), text = events.length < 6 ? event.kind ?? "" : "";
      const box = drawn("rect", { x, height: bottom, width: Math.max(Math.min(across(event.end), right) - x, 2) });
      return drawn("g", { class: "happened" }, box, drawn("text", { x: x - 4, y: 12 + 14 * (index % 3) }, x > left + 50 ? text : ""));
    };
    const mark = (d, x, y, text, anchor) => drawn("g", { class: "tick" }, drawn("path", { d }), drawn("text", { x, y, "text-anchor": anchor }, text));
    Object.assign(this, { start, end, across, cursor: drawn("rect", { class: "cursor", height: bottom, width: 0 }) });
    this.momentAt = (event) => start + Math.min(Math.max((event.clientX - this.paper.getBoundingClientRect().left - left) / (right - left), 0), 1) * (end - start);
    this.paper.replaceChildren(
      ...levels.map((level) => mark(`M${left},${up(level)}H${right}`, left - 8, up(level) + 4, figure(level), "end")),
      ...timeTicks(start, end, Math.max((right - left) / 85, 1)).map(([ms, text]) => mark(`M${across(ms)},0V${bottom}`, Math.min(across(ms), width - 22), height - 5, text, "middle")),
      ...events.filter((event) => event.end >= start && event.start <= end).map(shade), ...lines.map(stroke), this.cursor,
    );
  }

  // The values that are nearest to a moment.
  tell(moment) {
    if (!this.cursor) return;
    const moments = this.chart.lines.flatMap(({ x, y }) => x.filter((_, index) => y[index] !== null));
    this.told = moment === null ? null : moments.reduce((best, own) => (Math.abs(own - moment) < Math.abs(best - moment) ? own : best), Infinity);
    this.tip.hidden = !Number.isFinite(this.told);
    this.cursor.setAttribute("width", this.tip.hidden ? 0 : 1);
    if (this.tip.hidden) return;
    const near = (this.end - this.start) / 1000, x = this.across(this.told);
    const values = this.chart.lines.flatMap((line) => {
      const index = line.x.includes(this.told) ? line.x.indexOf(this.told) : line.x.findIndex((own) => Math.abs(own - this.told) <= near);
      return line.y[index] == null ? [] : [make("div", {}, `${line.role === "upper" ? "Upper" : line.name} `, make("strong", {}, figure(line.y[index])))];
    });
    this.cursor.setAttribute("x", x);
    this.tip.replaceChildren(make("div", { className: "hint" }, stamps.format(this.told)), ...values);
    this.tip.style.cssText = x < this.clientWidth / 2 ? `left: ${x + 12}px` : `right: ${this.clientWidth - x + 12}px`;
  }

  point(event) {
    if (!this.cursor) return;
    const moment = this.momentAt(event);
    if (event.type === "pointerdown" && event.pointerType === "mouse" && !event.button && this.hasAttribute("src")) {
      this.pressed = moment;
      this.paper.setPointerCapture(event.pointerId);
    }
    if (this.pressed === undefined) return this.tell(moment);
    this.tip.hidden = true;
    this.cursor.setAttribute("x", this.across(Math.min(moment, this.pressed)));
    this.cursor.setAttribute("width", Math.abs(this.across(moment) - this.across(this.pressed)));
  }

  release(event) {
    const ends = [this.pressed, this.momentAt?.(event)].sort((a, b) => a - b);
    if (this.pressed !== undefined && this.across(ends[1]) - this.across(ends[0]) > 8) this.zoomAll(ends);
    this.pressed = undefined;
  }

  key(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key], middle = this.told ?? this.end, reach = (this.end - this.start) / 6;
    if (!this.cursor || event.target !== this) return;
    if (step) this.tell(this.chart.lines.flatMap(({ x, y }) => x.filter((own, index) => y[index] !== null && (own - middle) * step > 0)).sort((a, b) => (a - b) * step)[0] ?? middle);
    else if (["+", "-"].includes(event.key) && this.hasAttribute("src")) this.zoomAll(event.key === "+" ? [middle - reach, middle + reach] : null);
    else return;
    event.preventDefault();
  }

  zoomAll(ends) {
    for (const chart of document.querySelectorAll("hw-chart[src]")) {
      Object.assign(chart, { zoom: ends && [Math.floor(ends[0]), Math.ceil(ends[1]) + 1], text: "" });
      chart.refresh();
    }
  }
});

"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

const unique = (values) => [...new Set(values)];
const PALETTE = ["#0b7bdb", "#d9822b", "#2a9d62", "#c2478f", "#7d62d9", "#1aa3a8", "#b0982a", "#8a94a0", "#d6453d", "#6b8e23", "#8c5a3c", "#3f4fa8"];
const tint = (index) => PALETTE[index % PALETTE.length];

// Plotly knows no time zones, so it gets local times as text. Swedish dates are written like ISO ones.
const localTime = new Intl.DateTimeFormat("sv-SE", { timeZone: data.zone, dateStyle: "short", timeStyle: "medium" });
const local = (ms) => `${localTime.format(ms)}.${String(((Math.round(ms) % 1000) + 1000) % 1000).padStart(3, "0")}`;

// Plotly reads some HTML in its labels.
const plain = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);

function plot(id, traces, xaxis, yaxis, more = {}) {
  const axis = { gridcolor: color("line"), zerolinecolor: color("line"), automargin: true };
  Plotly.react(id, traces, {
    margin: { l: 10, r: 10, t: 30, b: 10 },
    font: { family: "system-ui, sans-serif", color: color("muted") },
    paper_bgcolor: color("card"),
    plot_bgcolor: color("card"),
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hovermode: "x unified",
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    ...more,
  }, { responsive: true, displayModeBar: false });
}

function line(name, x, y, colorName, width = 2) {
  const few = y.filter((value) => value !== null).length < 8;
  return { name, x, y, mode: few ? "lines+markers" : "lines", line: { color: color(colorName), width } };
}

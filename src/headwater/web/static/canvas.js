"use strict";

// Boxes and wires, to pan and zoom. If it is editable, it tells of each wish with a "wish" event, and changes nothing itself.

const NODE_WIDTH = 190, PORT_TOP = 26, PORT_STEP = 26, GRID = 20;
const snap = (value) => Math.round(value / GRID) * GRID;

function curve([x0, y0], [x1, y1]) {
  const pull = Math.max(35, Math.abs(x1 - x0) / 2);
  return `M${x0},${y0} C${x0 + pull},${y0} ${x1 - pull},${y1} ${x1},${y1}`;
}

customElements.define("hw-canvas", class extends HTMLElement {
  view = { x: 40, y: 40, scale: 1 };
  drawing = { boxes: [], wires: [] };
  elements = new Map();

  connectedCallback() {
    const button = (text, ariaLabel, onclick) => make("button", { className: "small", type: "button", ariaLabel, onclick }, text);
    this.editable = this.hasAttribute("editable");
    this.lines = drawn("svg");
    this.sheet = make("div", { className: "sheet" }, this.lines);
    this.hint = make("p", { className: "hint" }, this.getAttribute("empty") ?? "");
    const zoom = [button("−", "Zoom out", () => this.zoom(0.8)), button("+", "Zoom in", () => this.zoom(1.25)), button("Fit", "Fit", () => this.fit())];
    this.append(this.sheet, this.hint, make("div", { className: "row zoom" }, ...zoom));
    this.onpointerdown = (event) => event.button || event.target.closest("button") || this.press(event);
    this.onkeydown = (event) => this.key(event);
    this.onwheel = (event) => {
      if (this.hasAttribute("src") && !event.ctrlKey) return; // the page has to scroll
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY / 500), event.clientX, event.clientY);
    };
    this.addEventListener("focusin", (event) => event.target.matches(".node:focus-visible") && this.reveal(event.target.dataset.id));
    if (this.hasAttribute("data")) this.show(JSON.parse(this.getAttribute("data")));
    if (this.hasAttribute("src")) keepFresh(this, 2, () => this.refresh());
  }

  async refresh() {
    const standing = document.getElementById("standing");
    try {
      const { drawing, html } = await (await ask(this.getAttribute("src"))).json();
      this.show(drawing);
      if (html !== this.said) standing.innerHTML = this.said = html;
    } catch (error) {
      standing.replaceChildren((this.said = make("p", { className: "note bad" }, error.message)));
    }
  }

  show(drawing, picked) {
    const isFirst = !this.hasShown;
    Object.assign(this, { drawing, hasShown: true });
    for (const [id, element] of this.elements) {
      if (this.box(id)) continue;
      element.remove();
      this.elements.delete(id);
    }
    for (const box of drawing.boxes) this.showBox(box, box.id === picked);
    this.showWires();
    this.hint.hidden = drawing.boxes.length > 0;
    isFirst ? this.fit() : this.look();
  }

  box(id) {
    return this.drawing.boxes.find((box) => box.id === id);
  }

  showBox(box, picked) {
    if (!this.elements.has(box.id)) this.elements.set(box.id, this.sheet.appendChild(make("div", { tabIndex: 0, role: "group" })));
    const element = this.elements.get(box.id);
    const text = (className, line) => (line ? [make("p", { className, title: line }, line)] : []);
    const ports = box.ports.map((name, place) => {
      const port = make("span", { className: "port", title: name, style: `top: ${PORT_TOP - 9 + place * PORT_STEP}px` });
      port.dataset.port = name;
      return port;
    });
    element.dataset.id = box.id;
    element.ariaLabel = `${box.title}, ${box.subtitle}`;
    element.className = `node ${box.kind}${picked ? " picked" : ""}${box.problem ? " faulty" : ""}`;
    element.style.cssText = `left: ${box.at[0]}px; top: ${box.at[1]}px; min-height: ${PORT_TOP + box.ports.length * PORT_STEP - 8}px`;
    if (element.shows === (element.shows = JSON.stringify({ ...box, at: null }))) return;
    element.replaceChildren(
      make("strong", { title: box.title }, box.title), ...text("kind", box.subtitle), ...box.lines.flatMap((line) => text("", line)),
      ...text("problem", box.problem), ...ports, ...(box.gives ? [make("span", { className: "port out" })] : []),
    );
  }

  outlet(id) {
    const [x, y] = this.box(id).at;
    return [x + NODE_WIDTH, y + PORT_TOP];
  }

  showWires() {
    this.lines.replaceChildren(...this.drawing.wires.map((wire) => {
      const end = this.box(wire.end), place = Math.max(end.ports.indexOf(wire.port), 0);
      const from = this.outlet(wire.start), to = [end.at[0], end.at[1] + PORT_TOP + place * PORT_STEP], d = curve(from, to);
      const label = drawn("text", { x: (from[0] + to[0]) / 2, y: (from[1] + to[1]) / 2 - 6 }, wire.label || (place ? wire.port : ""));
      const about = this.editable ? { tabindex: 0, role: "group", "aria-label": `Wire from ${wire.start} to ${end.title}` } : {};
      return Object.assign(drawn("g", { class: place ? "side" : "", ...about }, drawn("path", { d }), drawn("path", { d, class: "reach" }), label), { wire });
    }));
  }

  look() {
    const { x, y, scale } = this.view;
    this.sheet.style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px) scale(${scale})`;
    this.style.backgroundPosition = `${x}px ${y}px`;
  }

  pointAt(clientX, clientY) {
    const { left, top } = this.getBoundingClientRect(), { x, y, scale } = this.view;
    return [(clientX - left - x) / scale, (clientY - top - y) / scale];
  }

  zoom(factor, clientX, clientY) {
    const { left, top, width, height } = this.getBoundingClientRect();
    const [x, y] = this.pointAt(clientX ?? left + width / 2, clientY ?? top + height / 2);
    const scale = Math.min(Math.max(this.view.scale * factor, 0.2), 2), shrunk = this.view.scale - scale;
    this.view = { x: this.view.x + x * shrunk, y: this.view.y + y * shrunk, scale };
    this.look();
  }

  fit() {
    const { boxes } = this.drawing, { clientWidth } = this;
    if (boxes.length && clientWidth) {
      const [xs, ys] = [0, 1].map((axis) => boxes.map((box) => box.at[axis]));
      const left = Math.min(...xs), top = Math.min(...ys), width = Math.max(...xs) + NODE_WIDTH - left;
      const height = Math.max(...boxes.map((box) => box.at[1] + this.elements.get(box.id).offsetHeight)) - top;
      if (this.hasAttribute("src")) this.style.height = `${Math.min(height * Math.min(1, clientWidth / width) + 90, 0.62 * innerHeight)}px`;
      const { clientHeight } = this;
      const scale = Math.max(Math.min(1, (clientWidth - 48) / width, (clientHeight - 48) / height), 0.2);
      this.view = { x: (clientWidth - width * scale) / 2 - left * scale, y: (clientHeight - height * scale) / 2 - top * scale, scale };
    }
    this.look();
  }

  reveal(id) {
    const own = this.elements.get(id)?.getBoundingClientRect(), frame = this.getBoundingClientRect();
    if (!own || !frame.width) return;
    this.view.x += Math.max(frame.left + 16 - own.left, 0) + Math.min(frame.right - 16 - own.right, 0);
    this.view.y += Math.max(frame.top + 16 - own.top, 0) + Math.min(frame.bottom - 16 - own.bottom, 0);
    this.look();
  }

  wish(detail) {
    this.dispatchEvent(new CustomEvent("wish", { detail }));
  }

  // A press becomes a drag only after a few pixels.
  follow(press, move, drop, click) {
    let moved = false;
    this.setPointerCapture(press.pointerId);
    this.onpointermove = (event) => {
      const dx = event.clientX - press.clientX, dy = event.clientY - press.clientY;
      if ((moved ||= Math.hypot(dx, dy) > 3)) move(dx, dy, event);
    };
    this.onpointerup = this.onpointercancel = (event) => {
      this.onpointermove = this.onpointerup = this.onpointercancel = null;
      moved ? drop?.(event) : click?.();
    };
  }

  press(event) {
    const id = event.target.closest(".node")?.dataset.id, { x, y, scale } = this.view;
    if (event.target.closest("g")) return;
    if (id === undefined || !this.editable) {
      const pan = (dx, dy) => this.look(Object.assign(this.view, { x: x + dx, y: y + dy }));
      return this.follow(event, pan, null, () => this.wish({ do: "pick", id: id ?? "" }));
    }
    if (event.target.matches(".out")) return this.pull(event, id);
    const [left, top] = this.box(id).at;
    const move = (dx, dy) => this.place(id, [snap(left + dx / scale), snap(top + dy / scale)]);
    this.follow(event, move, () => this.wish({ do: "move", id, at: this.box(id).at }), () => this.wish({ do: "pick", id }));
  }

  place(id, at) {
    this.box(id).at = at;
    Object.assign(this.elements.get(id).style, { left: `${at[0]}px`, top: `${at[1]}px` });
    this.showWires();
  }

  pull(press, start) {
    const loose = drawn("path", { class: "loose" });
    const move = (_, __, event) => {
      loose.setAttribute("d", curve(this.outlet(start), this.pointAt(event.clientX, event.clientY)));
      this.lines.append(loose);
      this.classList.add("wiring");
    };
    this.follow(press, move, (event) => {
      const target = document.elementFromPoint(event.clientX, event.clientY), id = target?.closest(".node")?.dataset.id;
      loose.remove();
      this.classList.remove("wiring");
      if (id && id !== start) this.wish({ do: "connect", start, id, name: target.dataset.port ?? "input" });
    });
  }

  key(event) {
    const { wire } = event.target, { id } = event.target.dataset;
    const step = { ArrowLeft: [-GRID, 0], ArrowRight: [GRID, 0], ArrowUp: [0, -GRID], ArrowDown: [0, GRID] }[event.key];
    const deletes = this.editable && ["Delete", "Backspace"].includes(event.key);
    if (wire && deletes) this.wish({ do: "disconnect", start: wire.start, id: wire.end, name: wire.port });
    else if (id && deletes) this.wish({ do: "delete", id });
    else if (id && ["Enter", " "].includes(event.key)) this.wish({ do: "pick", id, focus: event.key === "Enter" });
    else if (id && step && this.editable) {
      this.place(id, this.box(id).at.map((value, axis) => value + step[axis]));
      this.wish({ do: "move", id, at: this.box(id).at });
    } else return;
    event.preventDefault();
  }
});

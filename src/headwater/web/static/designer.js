"use strict";

// The flow's text is all that there is. The server turns each wish into a new text, and each text into a drawing.

const element = (id) => document.getElementById(id);
const { at: address, edits, old } = element("designer").dataset;
const canvas = element("canvas"), editor = element("text"), settings = element("settings");
const undone = [], done = [];
const COLUMN_FIELDS = /^(columns?|target|features|drop|time|key|issued|ignore|temperature|weight|values?)$/;
const STREAM_FIELDS = /^(input|with|others|labels)$/;

let version = Number(element("designer").dataset.version);
let text = editor.value, saved = version && old === undefined ? text : null;
let shown = { drawing: { boxes: [], wires: [] }, picked: "", reads: [] }, findings = { problems: {}, columns: {} };
let turns = Promise.resolve(), typing, lastField, checks = 0, trials = 0;
let form = { id: "", refused: new Map() }; // whose it is, and what has been typed into it that is not in the text
let kept = text;

const post = async (what, more) => (await ask(`${address}/${what}`, { text, picked: shown.picked, sample: element("sample")?.value ?? "", ...more })).json();
const inOrder = (work) => (turns = turns.catch(() => {}).then(work));

// Changes with the same `group` that follow each other are undone together.
function remember(next, group) {
  if (next === text) return;
  if (!group || done.at(-1)?.group !== group) done.push({ text, group });
  undone.length = 0;
  text = next;
}

async function update({ change, picked = shown.picked, group, keepsForm }) {
  const answer = await post("edit", { change, picked });
  remember(answer.text, group);
  if (change) editor.value = text;
  shown = answer;
  if (!keepsForm) [settings.innerHTML, form] = [answer.form, { id: answer.picked, refused: new Map() }];
  paint();
  check();
}

function paint() {
  const { columns } = findings, problems = { ...findings.problems };
  for (const words of form.refused.values()) problems[form.id] = words;
  const say = (id, words) => element(id) && Object.assign(element(id), { hidden: !words, textContent: words ? asSentence(words) : "" });
  for (const box of shown.drawing.boxes) box.problem = problems[box.id] ? asSentence(problems[box.id]) : "";
  canvas.show(shown.drawing, shown.picked);
  const blamed = Object.entries(problems).map(([id, words]) => (id ? `"${id.replace(">", "")}": ${words}` : words));
  say("whole", !canvas.hidden ? shown.drawing.boxes.length && problems[""] : blamed[0]);
  say("problem", problems[shown.picked]);
  const here = [...new Set(shown.reads.flatMap((stream) => columns[stream] ?? []))];
  const streams = [...new Set([...shown.drawing.boxes.filter((box) => box.gives).map((box) => box.id), ...Object.keys(columns)])].filter((name) => name.split(".")[0] !== shown.picked);
  const chips = here.slice(0, 200).map((name) => make("button", { type: "button", title: "Put it into the field that you were in", onclick: () => insert(name) }, name));
  element("columns")?.replaceChildren(...(chips.length ? chips : [make("span", { className: "hint" }, "Not known yet. They need a wire from a source that has rows, or a sample (below).")]));
  for (const input of settings.querySelectorAll("input[list]")) {
    const offered = COLUMN_FIELDS.test(input.name) ? here : STREAM_FIELDS.test(input.name) ? streams : null;
    if (offered) input.list.replaceChildren(...offered.map((value) => make("option", { value })));
  }
  showStanding();
}

function showStanding() {
  element("numbers").textContent = editor.value.split("\n").map((_, line) => line + 1).join("\n") + "\n\n";
  element("saved").textContent = text === saved ? `Saved as version ${version}` : "Not saved";
  if (edits !== undefined) [element("undo").disabled, element("redo").disabled] = [!done.length, !undone.length];
}

async function check() {
  const asked = `${element("sample")?.value}\n${text.replace(/^# canvas:.*\n?/m, "")}`, number = ++checks;
  if (edits === undefined) return;
  await inTurn(async () => {
    if (number !== checks || asked === check.last) return;
    findings = await post("check").catch((error) => ({ problems: { "": error.message }, columns: {} }));
    check.last = shown.drawing.boxes.every((box) => box.kind !== "source" || findings.columns[box.id]) && asked; // rows may yet come
    if (!canvas.onpointermove) paint();
  });
}

function insert(column) {
  const field = lastField?.isConnected ? lastField : [...settings.querySelectorAll("input[list]")].find((input) => COLUMN_FIELDS.test(input.name));
  if (!field) return toast("First click the field that the column should go into.");
  if ("several" in field.dataset) field.value = [field.value, column].filter(Boolean).join(", ");
  else if (COLUMN_FIELDS.test(field.name)) field.value = column;
  else field.setRangeText(/^[\p{L}_][\p{L}\d_]*$/u.test(column) ? column : `col(${JSON.stringify(column)})`, field.selectionStart, field.selectionEnd, "end");
  field.focus();
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

// What is being typed is sent after a short pause, or before anything else happens.
function soon(work) {
  clearTimeout(typing?.timer);
  typing = { work, timer: setTimeout(flush, 200) };
}

function flush() {
  if (typing) inOrder(typing.work);
  clearTimeout(typing?.timer);
  typing = null;
}

function act(work) {
  flush();
  return inOrder(work).catch((error) => toast(error.message));
}

function fail(id, error) {
  checks += 1;
  check.last = null;
  findings = { ...findings, problems: { [id]: error.message } };
  paint();
}

function travel(from, to) {
  if (!from.length) return;
  to.push({ text });
  editor.value = text = from.pop().text;
  return update({}).catch((error) => fail("", error));
}

async function save() {
  const sent = text;
  for (const words of form.refused.values()) throw new Error(`${words} Mend that first.`);
  ({ version } = await post("save", { version }));
  saved = kept = sent;
  showStanding();
  return { version: String(version) };
}

function showDrawer(open) {
  if (element("drawer").hidden !== open) return;
  element("drawer").hidden = !open;
  canvas.fit();
}

async function trial(what, more, waiting) {
  const number = ++trials, place = element("shown");
  showDrawer(true);
  place.replaceChildren(make("p", { className: "busy" }, `${waiting} A kind of step that is new to this server first takes up to half a minute.`));
  const answer = await post(what, more).catch((error) => ({ error }));
  if (number !== trials) return;
  answer.error ? place.replaceChildren(make("p", { className: "note bad" }, answer.error.message)) : (place.innerHTML = answer.html);
}

function add(offer, at) {
  const { role, name } = offer.dataset;
  return act(async () => {
    await update({ change: { do: "add", role, name, settings: JSON.parse(offer.dataset.settings), at, start: at ? "" : shown.picked } });
    if (!at) canvas.fit();
  });
}

canvas.addEventListener("wish", ({ detail: { focus, ...wish } }) => act(async () => {
  if (wish.do !== "pick") return update({ change: wish, group: wish.do === "move" && `move ${wish.id}`, keepsForm: wish.do === "move" });
  await update({ picked: wish.id });
  if (focus) settings.querySelector("input")?.focus();
}));

settings.addEventListener("focusin", ({ target }) => target.matches("input[list], textarea") && (lastField = target));
settings.addEventListener("focusout", flush);
settings.addEventListener("input", ({ target: { name, type, value } }) => {
  if (!name) return;
  const ticked = () => [...settings.querySelectorAll(":checked")].filter((box) => box.name === name).map((box) => box.value).join(", ");
  const typed = type === "checkbox" ? ticked() : value, own = form;
  soon(async () => {
    try {
      own.refused.delete(name);
      await update({ change: { do: "set", id: own.id, name, text: typed }, group: `set ${own.id} ${name}`, keepsForm: true });
    } catch (error) {
      own.refused.set(name, error.message);
      paint();
    }
  });
});
settings.addEventListener("change", ({ target }) => {
  const own = form, name = target.value;
  if (!("rename" in target.dataset)) return;
  act(async () => {
    await update({ change: { do: "rename", id: own.id, name }, keepsForm: true });
    own.id = shown.picked;
  });
});
settings.addEventListener("click", ({ target }) => {
  if (target.dataset.do === "delete") act(() => update({ change: { do: "delete", id: shown.picked } }));
  if (target.dataset.do === "preview") act(() => void trial("preview", { stream: shown.picked[0] === ">" ? shown.reads[0] ?? "" : shown.picked }, "Running the sample."));
});
settings.addEventListener("keydown", (event) => event.key === "Escape" && canvas.elements.get(shown.picked)?.focus());

editor.onscroll = () => (element("numbers").scrollTop = editor.scrollTop);
editor.oninput = ({ target: { value } }) => soon(() => {
  remember(value, "text");
  return update({}).catch((error) => fail("", error));
});

for (const button of document.querySelectorAll("[data-view]")) {
  button.onclick = () => act(() => {
    for (const other of button.parentNode.children) other.ariaPressed = other === button;
    canvas.hidden = !(element("writing").hidden = button.dataset.view === "canvas");
    paint();
  });
}

if (edits !== undefined) {
  const offers = [...document.querySelectorAll(".offer")];
  let dragged;
  for (const offer of offers) {
    offer.onclick = () => add(offer);
    offer.ondragstart = (event) => event.dataTransfer.setData("text/plain", (dragged = offer).dataset.name);
    offer.ondragend = () => (dragged = null);
  }
  canvas.ondragover = (event) => dragged && event.preventDefault();
  canvas.ondrop = (event) => {
    const [x, y] = canvas.pointAt(event.clientX, event.clientY);
    event.preventDefault();
    add(dragged, [snap(x - NODE_WIDTH / 2), snap(y - PORT_TOP)]);
  };
  element("search").oninput = ({ target }) => {
    const words = target.value.toLowerCase().split(/\s+/);
    for (const offer of offers) {
      offer.hidden = !words.every((word) => `${offer.ariaLabel} ${offer.title} ${offer.dataset.words}`.toLowerCase().includes(word));
      offer.style.order = target.value ? -offer.dataset.name.startsWith(words[0]) : "";
    }
    for (const heading of document.querySelectorAll(".offers h2")) heading.hidden = Boolean(target.value);
    element("nothing").hidden = offers.some((offer) => !offer.hidden);
  };
  element("search").onkeydown = (event) => {
    if (event.key === "Enter") offers.filter((offer) => !offer.hidden).sort((a, b) => a.style.order - b.style.order)[0]?.click();
  };
  element("undo").onclick = () => act(() => travel(done, undone));
  element("redo").onclick = () => act(() => travel(undone, done));
  element("arrange").onclick = () => act(() => update({ change: { do: "arrange" } }).then(() => canvas.fit()));
  element("backtest").onclick = () => act(() => void trial("backtest", {}, "Replaying the past."));
  element("save").onclick = () => act(save);
  element("sample").onchange = check;
  element("shut").onclick = () => showDrawer(false);
  document.querySelector("#designer dialog form").prepare = () => (flush(), inOrder(save));
  document.addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input, textarea"), key = (event.ctrlKey || event.metaKey) && event.key.toLowerCase();
    const target = key === "s" ? "save" : isTyping ? "" : key === "z" ? (event.shiftKey ? "redo" : "undo") : key === "y" ? "redo" : "";
    if (target || (event.key === "/" && !isTyping)) event.preventDefault();
    if (target) element(target).onclick();
    else if (event.key === "/" && !isTyping) element("search").focus();
  });
  addEventListener("beforeunload", (event) => text !== kept && event.preventDefault());
}

act(() => update({}).catch((error) => fail("", error)));

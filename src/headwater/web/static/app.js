"use strict";

// Forms, dialogs, and pieces of a page that load by themselves.

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function drawn(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const asSentence = (text) => text.replaceAll("`", "").replace(/^./, (first) => first.toUpperCase()).replace(/[^.?!]$/, "$&.");

async function ask(url, body, method = "POST") {
  const content = body instanceof Blob ? body : JSON.stringify(body);
  const options = body === undefined ? {} : { method, body: content, headers: { "X-Headwater": "1" } };
  const reply = await fetch(url, options).catch(() => {
    throw new Error("The server does not answer. Check your connection, and try again.");
  });
  if (reply.ok) return reply;
  if (reply.status === 401 && url !== "/login") throw new Error("Your login has ended. Log in again in another tab, and then go on here.");
  const said = await reply.json().catch(() => ({ error: "the server has failed. Its log says why" }));
  throw new Error(asSentence(said.error));
}

function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => (element.textContent = ""), 8000);
}

// A user's queries run two at a time, so those of a page take turns.
let queue = Promise.resolve();
const inTurn = (work) => (queue = queue.catch(() => {}).then(work));

async function keepFresh(element, seconds, refresh) {
  const isWatched = () => !document.hidden && element.getBoundingClientRect().top < innerHeight + 300;
  await refresh();
  while (element.isConnected) {
    await new Promise((wake) => setTimeout(wake, seconds * 1000));
    if (isWatched()) await refresh();
  }
}

function valuesOf(form, submitter) {
  const values = {};
  for (const [name, value] of new FormData(form, submitter)) values[name] = name in values ? `${values[name]}, ${value}` : value;
  return values;
}

async function send(form, request, follow) {
  if (form.ariaBusy === "true") return;
  const problem = form.querySelector(".problem");
  const busy = make("p", { className: "busy", role: "status" }, form.dataset.busy || "One moment.");
  const timer = setTimeout(() => (problem ? problem.before(busy) : form.append(busy)), 250);
  form.ariaBusy = "true";
  problem?.replaceChildren();
  try {
    await follow(await request());
  } catch (error) {
    problem ? problem.replaceChildren(error.message) : toast(error.message);
  }
  clearTimeout(timer);
  busy.remove();
  form.ariaBusy = "false";
}

function goOn(form, values, { go, html }) {
  const next = go || form.dataset.go?.replace("{name}", encodeURIComponent(values.name?.trim()));
  if (html) {
    const place = form.dataset.into ? document.querySelector(form.dataset.into) : form;
    place.innerHTML = html;
    if (place === form) form.querySelector("button").focus();
  } else if (next && next !== location.pathname) {
    location.assign(next);
  } else {
    sessionStorage.focus = [...document.querySelectorAll("main button")].indexOf(document.activeElement);
    location.reload();
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!("post" in form.dataset)) return;
  event.preventDefault();
  const values = valuesOf(form, event.submitter);
  const file = event.submitter?.dataset.saves;
  if (!form.dataset.post) return goOn(form, values, {});
  send(
    form,
    async () => ask(form.dataset.post, { ...values, ...(await form.prepare?.()) }, form.dataset.method),
    async (reply) => (file ? saveAs(file, await reply.blob()) : goOn(form, values, await reply.json())),
  );
});

const saveAs = (download, blob) => make("a", { download, href: URL.createObjectURL(blob) }).click();

document.addEventListener("click", (event) => {
  const has = (name) => event.target.closest(`[data-${name}]`);
  has("opens")?.nextElementSibling.showModal();
  has("closes")?.closest("dialog").close();
  if (has("reloads")) location.reload();
  if (has("copies")) {
    const text = has("copies").parentNode.previousElementSibling;
    getSelection().selectAllChildren(text);
    navigator.clipboard?.writeText(text.textContent).then(() => (event.target.textContent = "Copied"));
  }
  const download = event.target.closest('a[download][href^="/orgs/"]');
  if (download) {
    event.preventDefault(); // a browser would not say why a download has failed
    ask(download.href).then(async (reply) => saveAs(download.download, await reply.blob()), (error) => toast(error.message));
  }
});

document.addEventListener("change", (event) => "submits" in event.target.dataset && event.target.form.requestSubmit());

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
});

for (const form of document.querySelectorAll("[data-upload]")) {
  const upload = (file) => {
    const query = new URLSearchParams({ name: file.name.slice(-300), timezone: Intl.DateTimeFormat().resolvedOptions().timeZone });
    const request = () => {
      if (file.size > form.dataset.largest) throw new Error("That file is too large. Zip it, or take fewer devices.");
      return ask(`${form.dataset.upload}?${query}`, file);
    };
    send(form, request, async (reply) => goOn(form, {}, await reply.json()));
  };
  form.onchange = (event) => upload(event.target.files[0]);
  document.ondragover = document.ondragleave = document.ondrop = (event) => {
    event.preventDefault();
    form.classList.toggle("over", event.type === "dragover");
    if (event.type === "drop" && event.dataTransfer.files[0]) upload(event.dataTransfer.files[0]);
  };
}

if (document.querySelector("[data-retries]")) setTimeout(() => location.reload(), 3000);

// After a change the page is loaded again, and the keyboard goes on where it was.
document.querySelectorAll("main button")[sessionStorage.focus]?.focus({ preventScroll: true });
sessionStorage.removeItem("focus");

const stamps = new Intl.DateTimeFormat("sv-SE", { dateStyle: "short", timeStyle: "medium" });

customElements.define("hw-time", class extends HTMLElement {
  connectedCallback() {
    const moment = new Date(this.getAttribute("at"));
    this.textContent = isNaN(moment) ? this.getAttribute("at") : stamps.format(moment).replace(/:00$/, "");
    this.title = `In your time zone. It is ${this.getAttribute("at")}`;
  }
});

customElements.define("hw-origin", class extends HTMLElement {
  connectedCallback() {
    this.textContent = location.origin;
  }
});

customElements.define("hw-piece", class extends HTMLElement {
  connectedCallback() {
    let shown;
    this.append(make("p", { className: "busy" }, "Loading."));
    keepFresh(this, this.getAttribute("every"), async () => {
      try {
        const html = await inTurn(async () => (await ask(this.getAttribute("src"))).text());
        if (html !== shown) this.innerHTML = shown = html;
      } catch (error) {
        this.replaceChildren((shown = make("p", { className: "problem" }, error.message)));
      }
    });
  }
});

// Keeps the screen current from the server's stream, keeps filters in the URL, and asks before each act.
// All HTML comes from the server's escaping templates. Any other text is set as textContent.
"use strict";

const SILENCE = 4000; // ms without an event, after which the screen no longer counts as live
const RETRY = 1000;
const TYPING = 150;
const MOST_LINES = 2000;
const CONNECTION = { connecting: "Connecting", live: "Live", stale: "Not live", lost: "Not live" };

const byId = (id) => document.getElementById(id);
const dialog = byId("dialog");

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

// Updating in place. A node that stays keeps its focus, its scroll position and its selected text.

const keyOf = (node) => node.id || node.dataset?.key || "";

function morphChildren(parent, wanted) {
  const keys = new Set([...wanted.childNodes].map(keyOf));
  const keyed = new Map();
  for (const node of [...parent.childNodes].filter(keyOf)) {
    if (keys.has(keyOf(node))) keyed.set(keyOf(node), node);
    else node.remove();
  }
  let cursor = parent.firstChild;
  for (const next of [...wanted.childNodes]) {
    const match = keyOf(next) ? keyed.get(keyOf(next)) : cursor && !keyOf(cursor) ? cursor : null;
    keyed.delete(keyOf(next));
    if (match?.nodeName !== next.nodeName) {
      parent.insertBefore(next, cursor);
      continue;
    }
    // Moving a node takes the focus from it, so if it has the focus, those in its way move instead.
    while (cursor !== match) {
      const passed = cursor;
      if (keyOf(passed) && !match.contains(document.activeElement)) {
        parent.insertBefore(match, passed);
        break;
      }
      cursor = cursor.nextSibling;
      if (keyOf(passed)) parent.append(passed);
      else passed.remove();
    }
    cursor = match.nextSibling;
    morph(match, next);
  }
  while (cursor) {
    const unwanted = cursor;
    cursor = cursor.nextSibling;
    unwanted.remove();
  }
}

function morph(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
    return;
  }
  if (node.hasAttribute("data-keep")) return;
  const value = wanted.value;
  if (!node.isEqualNode(wanted)) {
    for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
      if (name === "open" || node.getAttribute(name) === wanted.getAttribute(name)) continue;
      if (wanted.hasAttribute(name)) node.setAttribute(name, wanted.getAttribute(name));
      else node.removeAttribute(name);
    }
    morphChildren(node, wanted);
  }
  if (node.matches("input, select") && node !== document.activeElement && !typing) node.value = value;
}

function show(html) {
  const focused = document.activeElement, top = focused.getBoundingClientRect().top;
  const isAnchor = scrollY > 0 && top > 0 && top < innerHeight && focused.matches("main *");
  morphChildren(byId("main"), parse(html));
  // The browser anchors its scrolling to whatever is at the top, which may be a row that has just moved.
  if (isAnchor && focused.isConnected) scrollBy(0, focused.getBoundingClientRect().top - top);
}

// The stream. It is closed while the tab is hidden, since a browser has only six connections for all its tabs.

let stream, watchdog, retry, typing, lastHeard = new Date();

function showConnection(state, why = "") {
  if (document.body.dataset.connection !== state) {
    document.body.dataset.connection = state;
    byId("connection").textContent = CONNECTION[state];
  }
  const text = why && `${why} This is how things stood at ${lastHeard.toLocaleTimeString()}.`;
  if (byId("lost").lastChild.textContent !== text) byId("lost").lastChild.textContent = text;
  byId("lost").hidden = !why;
}

function disconnect() {
  stream?.close();
  clearTimeout(watchdog);
  clearTimeout(retry);
}

function connect() {
  disconnect();
  if (document.hidden) return showConnection("connecting");
  const lose = (why) => {
    disconnect();
    showConnection("lost", why);
    retry = setTimeout(connect, RETRY);
  };
  const expect = () => {
    clearTimeout(watchdog);
    watchdog = setTimeout(lose, SILENCE, "karmadad ui does not answer.");
  };
  const on = (name, handle) => stream.addEventListener(name, (event) => handle(JSON.parse(event.data)));
  expect();
  stream = new EventSource(location.pathname + location.search);
  stream.onopen = () => byId("lines")?.replaceChildren(); // each stream begins with the logs' last lines
  stream.onerror = () =>
    lose(
      stream.readyState === EventSource.CLOSED
        ? "karmadad ui no longer knows this browser. Open the address that it printed."
        : "The connection to karmadad ui is lost.",
    );
  on("screen", ({ title, html }) => {
    document.title = `${title} · karmadad`;
    show(html);
  });
  on("lines", addLines);
  on("pulse", ({ current }) => {
    lastHeard = new Date();
    showConnection(current ? "live" : "stale");
    expect();
  });
}

function addLines(lines) {
  const log = byId("lines");
  if (!log) return;
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
  for (const [source, text] of lines) {
    const line = log.appendChild(document.createElement("div"));
    line.className = source ? "" : "remark";
    line.append(Object.assign(document.createElement("span"), { textContent: source }), text);
  }
  while (log.childElementCount > MOST_LINES) log.firstChild.remove();
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

// Filters. One run of typing is one step of the browser's history.

let typedInto = null;

function go(url, field = null) {
  history[field && field === typedInto ? "replaceState" : "pushState"](null, "", url);
  typedInto = field;
  connect();
}

function filter(field) {
  typing = clearTimeout(typing);
  const url = new URL(location.pathname + location.search, location.origin);
  for (const [name, value] of new FormData(field.form)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  url.searchParams.delete("page");
  if (url.search !== location.search) go(url, field.type === "search" ? field : null);
}

// Acts.

async function request(url, options = {}) {
  const headers = { "X-Karmadad-Key": localStorage.getItem("key") ?? "" };
  try {
    const response = await fetch(url, { ...options, headers });
    return { ok: response.ok, text: await response.text() };
  } catch {
    return { ok: false, text: "karmadad ui did not answer." };
  }
}

async function whileBusy(button, work) {
  if (button.getAttribute("aria-busy")) return;
  button.setAttribute("aria-busy", "true");
  await work();
  button.removeAttribute("aria-busy");
}

let toastTimer;

function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), 6000);
}

async function ask(url) {
  const { ok, text } = await request(url);
  if (!ok) return toast(text);
  dialog.replaceChildren(parse(text));
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("[autofocus]").focus();
}

async function perform(url) {
  const { ok, text } = await request(url, { method: "POST" });
  if (ok) dialog.close();
  if (dialog.open) byId("refusal").textContent = text;
  else toast(text);
}

async function preview() {
  const url = `/what-if?${new URLSearchParams({ namespace: byId("namespace").value })}`;
  const { ok, text } = await request(url, { method: "POST", body: byId("manifests").value });
  const refusal = { className: "refusal", textContent: text };
  byId("plan").replaceChildren(ok ? parse(text) : Object.assign(document.createElement("p"), refusal));
  byId("plan").scrollIntoView({ block: "nearest" });
}

// Listeners are on the document, as the elements come and go.

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-act], [data-perform], [data-close], [data-in-place]");
  if (!target) return;
  if (target.dataset.act) whileBusy(target, () => ask(target.dataset.act));
  else if (target.dataset.perform) whileBusy(target, () => perform(target.dataset.perform));
  else if ("close" in target.dataset) dialog.close();
  else if (!(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    go(target.href);
  }
});

document.addEventListener("input", ({ target }) => {
  if (!target.form?.matches(".filters")) return;
  clearTimeout(typing);
  typing = setTimeout(filter, target.type === "search" ? TYPING : 0, target);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.id === "paste") whileBusy(event.target.querySelector("button"), preview);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.closest("#paste")?.requestSubmit();
  if (event.key === "/" && byId("search") && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    byId("search").focus();
  }
});

for (const name of ["pointerover", "focusin"]) {
  document.addEventListener(name, ({ target }) => {
    const key = target.closest?.(".box")?.dataset.key;
    for (const line of document.querySelectorAll(".line")) {
      line.classList.toggle("faint", Boolean(key) && ![line.dataset.from, line.dataset.to].includes(key));
    }
  });
}

addEventListener("popstate", () => {
  typedInto = null;
  if (document.activeElement.form?.matches(".filters")) document.activeElement.blur(); // so that it takes the old value
  connect();
});
addEventListener("pageshow", connect);
addEventListener("pagehide", disconnect);
document.addEventListener("visibilitychange", connect);

if (location.hash.startsWith("#key=")) {
  localStorage.setItem("key", location.hash.slice("#key=".length));
  history.replaceState(null, "", location.pathname + location.search);
}

// Runs on every page. It says how current the page is, and keeps a live page up to date.
// The server renders all markup; this only moves it into place.
const CHECK_MILLISECONDS = 5000; // This is also how long the server may take to answer a check.
const PAGE_MILLISECONDS = 20000;

const main = document.getElementById("main");
const note = document.getElementById("connection");
const run = document.getElementById("run");
let asOf = note.textContent;
let source = null;
let progress = null;
let lastContactAt = Date.now();
let abort = new AbortController();
let isChecking = false;
let isRefreshing = false;
let isStale = false;
let isRefused = false;

const isLive = () => Boolean(run?.dataset.stream) || "refreshes" in main.dataset;
const isLost = () => note.classList.contains("lost");

function say(text, lost = false) {
  if (note.textContent !== text) note.textContent = text;
  note.classList.toggle("lost", lost);
}

function confirmContact() {
  lastContactAt = Date.now();
  say(isLive() && !document.hidden ? "Live" : asOf);
}

// Returns the response as a document. If there is none to use, says why and returns null.
async function read(address, milliseconds) {
  const own = abort;
  const timer = setTimeout(() => own.abort(), milliseconds);
  let reason;
  try {
    // A credential in the page's own address would make fetch throw, so the origin is spelled out.
    const response = await fetch(location.origin + address, { redirect: "manual", signal: own.signal });
    const body = new DOMParser().parseFromString(await response.text(), "text/html");
    if (isRefused) return null;
    if (response.ok) return body;
    // A proxy may respond with a 404 of its own while the server behind it is down.
    const isMissing = response.status === 404 && body.getElementById("connection");
    const isDenied = response.type === "opaqueredirect" || [401, 403].includes(response.status);
    if (isMissing || isDenied) return stop(response.status);
    reason = body.querySelector("#main [role=alert]")?.textContent.trim() ?? `The server responds with error ${response.status}.`;
  } catch {
    reason = own.signal.aborted ? "The server or its database is not responding." : "The server is unreachable.";
  } finally {
    clearTimeout(timer);
    if (abort.signal.aborted) abort = new AbortController();
  }
  const since = new Date(lastContactAt).toISOString().slice(0, 19).replace("T", " ");
  if (!isRefused) say(`${reason} No contact since ${since} UTC, so this page may be out of date. Trying again…`, true);
  return null;
}

function stop(status) {
  isRefused = true;
  source?.close();
  const isGone = run && status === 404;
  const advice = isGone ? "The run may have been pruned." : "Reload to try again.";
  say(`Updates have stopped: this page is no longer available. ${advice}`, true);
  if (run) document.getElementById("actions").replaceChildren();
  if (isGone) {
    document.getElementById("status").textContent = "no longer stored";
    document.getElementById("notices").replaceChildren();
  }
  return null;
}

// Asks whether the server and its database respond. An open stream would outlast their outage.
async function check() {
  if (document.hidden || isRefused || isChecking) return;
  isChecking = true;
  const isHealthy = await read(note.dataset.health, CHECK_MILLISECONDS);
  isChecking = false;
  if (!isHealthy) return disconnect();
  if ("reloads" in main.dataset) return location.reload();
  if (!isLive()) return confirmContact();
  if (!source) connect();
  refresh(); // A stream can die without a sign, and does not report every change in why a run waits.
}

function disconnect() {
  source?.close();
  source = null;
}

function connect() {
  if (document.hidden || isRefused || !run?.dataset.stream) return;
  source = new EventSource(run.dataset.stream);
  const on = (name, act) => source.addEventListener(name, (e) => act(JSON.parse(e.data)));
  on("snapshot", refresh); // A change without an event, such as a new due time, shows only here.
  on("event", (event) => {
    progress = null; // An attempt that follows a crash has the same number as the one that was lost.
    if (event.sequence > Number(run.dataset.sequence)) refresh();
  });
  on("progress", (state) => {
    progress = state;
    showProgress();
  });
  on("done", () => {
    disconnect();
    refresh();
  });
  source.onerror = () => {
    if (source.readyState === EventSource.CLOSED) disconnect(); // The browser has given up.
    refresh(); // An EventSource does not say why it failed, but the page does.
  };
}

// Updates the progress bar. If the page lacks that attempt, the refresh that brings it does so.
function showProgress() {
  const meter = run.querySelector("[data-attempt]");
  if (meter?.dataset.attempt !== `${progress.attempts} ${progress.target ?? ""}`) return;
  const { done, total, message } = progress.progress;
  const bar = meter.querySelector("progress");
  const round = (number) => Math.round(number * 100) / 100;
  if (total > 0) Object.assign(bar, { max: total, value: done });
  else bar.removeAttribute("value");
  const figure = total === null ? round(done) : `${round(done)} / ${round(total)}`;
  meter.querySelector(".figure").textContent = figure;
  meter.querySelector(".message").textContent = message ?? "";
}

// Reads the page again. However often this is called, it rests for twice as long as it reads.
async function refresh() {
  isStale = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (isStale && !isRefused) {
    isStale = false;
    progress = null; // The page will have a later report, and a dead stream's must not replace it.
    const start = performance.now();
    const query = new URLSearchParams(location.search);
    if (run) query.set("keep", run.dataset.keep); // The targets that stay keep their order.
    const fresh = await read(`${location.pathname}?${query}`, PAGE_MILLISECONDS);
    if (!fresh) break; // The next check tries again.
    if (!fresh.getElementById("connection")) stop(); // A sign-in page has taken this one's place.
    else updatePage(fresh);
    await new Promise((wake) => setTimeout(wake, 250 + 2 * (performance.now() - start)));
  }
  isRefreshing = false;
}

function updatePage(fresh) {
  const focused = document.activeElement?.id;
  const top = (element) => element?.getBoundingClientRect().top;
  // Once the list has scrolled, a new target must not push down the one that is being read.
  const rows = [...main.querySelectorAll(".targets > [id]")];
  const anchor = top(rows[0]) < 0 ? rows.find((row) => top(row) >= -1) : null;
  const place = top(anchor);

  for (const opened of main.querySelectorAll("details[open]")) {
    fresh.getElementById(opened.id)?.setAttribute("open", "");
  }
  for (const part of run ? run.querySelectorAll("[data-live]") : [main]) {
    updateChildren(part, fresh.getElementById(part.id));
  }
  if (run) {
    const { sequence, keep, stream = "" } = fresh.getElementById("run").dataset;
    Object.assign(run.dataset, { sequence, keep, stream });
  }
  const moved = anchor && document.getElementById(anchor.id);
  if (moved) scrollBy(0, top(moved) - place);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  if (progress) showProgress();
  document.title = fresh.title;
  asOf = fresh.getElementById("connection").textContent;
  confirmContact();
}

// Replaces only the nodes that changed, so that focus and selection stay where they are.
function updateChildren(old, fresh) {
  const children = [...fresh.childNodes];
  if (children.length !== old.childNodes.length) return old.replaceChildren(...children);
  children.forEach((next, index) => {
    const child = old.childNodes[index];
    if (child.open && child.id === next.id) next.open = true;
    if (child.cloneNode().isEqualNode(next.cloneNode())) updateChildren(child, next);
    else child.replaceWith(next);
  });
}

// A browser allows a server only six connections, so a hidden tab closes its stream.
document.addEventListener("visibilitychange", () => {
  disconnect();
  if (!isLost()) say(asOf);
  check();
});
setInterval(check, CHECK_MILLISECONDS);
if (run) connect();
else if (!("reloads" in main.dataset)) confirmContact();

// Keeps a run's page up to date. The server renders all markup; this only moves it into place.
const page = document.getElementById("run");
const note = document.getElementById("connection");
let source = null;
let latest = null;
let isStale = false;
let isRefreshing = false;
let isRefused = false;
const TEMPORARY = [429, 502, 503, 504];

function connect() {
  source?.close();
  // A browser allows a server only six connections, so a hidden tab closes its stream.
  if (document.hidden || !page.dataset.stream) return;
  source = new EventSource(page.dataset.stream);
  const on = (name, act) => source.addEventListener(name, (e) => act(JSON.parse(e.data)));
  on("snapshot", () => {
    note.textContent = "Live";
    latest = null;
    refresh(); // A change without an event, such as a new due time, shows only in a snapshot.
  });
  on("event", (event) => {
    latest = null; // An attempt that follows a crash has the same number as the one that was lost.
    if (event.sequence > Number(page.dataset.sequence)) refresh();
  });
  on("progress", (state) => {
    latest = state;
    if (!showProgress()) refresh();
  });
  on("done", () => {
    delete page.dataset.stream;
    source.close();
    note.textContent = "";
    refresh();
  });
  source.onerror = () => {
    note.textContent = "Reconnecting…";
    if (source.readyState === EventSource.CLOSED) diagnose(); // The browser has given up.
  };
}

// An EventSource does not say why it failed, so ask again to tell an outage from a loss of access.
async function diagnose() {
  const abort = new AbortController();
  const address = location.origin + page.dataset.stream;
  const options = { redirect: "manual", signal: abort.signal };
  const response = await fetch(address, options).catch(() => null);
  abort.abort();
  const isStream = response?.headers.get("Content-Type")?.startsWith("text/event-stream");
  if (!response || isStream || TEMPORARY.includes(response.status)) {
    setTimeout(connect, 5000);
    return;
  }
  stop(response.status);
}

function stop(status) {
  isRefused = true;
  delete page.dataset.stream;
  source?.close();
  document.getElementById("actions").replaceChildren();
  note.textContent = "Updates have stopped: this run is no longer available. Reload to try again.";
  if (status !== 404) return;
  document.getElementById("status").textContent = "no longer stored";
  document.getElementById("notices").replaceChildren();
  note.textContent = "Updates have stopped: this run is no longer available. It may have been pruned.";
}

// Updates the progress bar. Returns false if the page has no bar for that attempt yet.
function showProgress() {
  const meter = page.querySelector("[data-attempt]");
  if (meter?.dataset.attempt !== `${latest.attempts} ${latest.target ?? ""}`) return false;
  const { done, total, message } = latest.progress;
  const bar = meter.querySelector("progress");
  const round = (number) => Math.round(number * 100) / 100;
  if (total > 0) Object.assign(bar, { max: total, value: done });
  else bar.removeAttribute("value");
  const figure = total === null ? round(done) : `${round(done)} / ${round(total)}`;
  meter.querySelector(".figure").textContent = figure;
  meter.querySelector(".message").textContent = message ?? "";
  return true;
}

async function refresh() {
  isStale = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (isStale && !isRefused) {
    isStale = false;
    const start = performance.now();
    let rest = 250;
    try {
      const query = new URLSearchParams(location.search);
      query.set("keep", page.dataset.keep); // The targets that are shown stay in their places.
      // A credential in the page's own address would make fetch throw.
      const response = await fetch(`${location.origin}${location.pathname}?${query}`);
      if (response.status >= 500) throw new Error(response.statusText);
      if (response.status === 404) stop(404);
      if (response.ok) adopt(new DOMParser().parseFromString(await response.text(), "text/html"));
    } catch {
      [isStale, rest] = [true, 3000];
    }
    await new Promise((wake) => setTimeout(wake, rest + 2 * (performance.now() - start)));
  }
  isRefreshing = false;
}

// Replaces only the parts that changed, so that focus and selection stay where they are.
function adopt(fresh) {
  const focused = document.activeElement?.id;
  for (const opened of page.querySelectorAll("details[open]")) {
    fresh.getElementById(opened.id)?.setAttribute("open", "");
  }
  for (const part of page.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (next.innerHTML !== part.innerHTML) part.replaceChildren(...next.childNodes);
  }
  const { sequence, keep } = fresh.getElementById("run").dataset;
  Object.assign(page.dataset, { sequence, keep });
  document.title = fresh.title;
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  if (latest) showProgress();
}

// Why a run waits can change without an event of its own, so the stream does not report it.
setInterval(() => !document.hidden && page.querySelector("[data-waiting]") && refresh(), 5000);
document.addEventListener("visibilitychange", connect);
connect();

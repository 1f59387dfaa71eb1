// Submits an input form without leaving its page, so that no response can lose what was typed.
// The server renders all markup, but none of the typed text. This puts the typed controls back.
const form = document.querySelector("form.entry");
const TYPED = "textarea, select, input:not([type=hidden])";
const TIMEOUT_MILLISECONDS = 60_000;
const NOTHING_LOST = "What you typed is still here, and it is safe to submit it again.";
let requests = Promise.resolve(); // One request at a time, each made from the last one's result.
let edits = 0;
let isSubmitting = false;
let isLeaving = false;

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.submitter?.name === "add") return send({ add: event.submitter.value });
  // The first response may ask for a confirmation, which a second submit would give unread.
  if (isSubmitting) return;
  isSubmitting = true;
  send({}).then(() => (isSubmitting = false));
});

form.addEventListener("change", ({ target }) => {
  if (target.matches(".editors")) send({ switch: target.name });
});

form.addEventListener("input", ({ target }) => {
  edits += 1;
  describeLines(target);
});

// Every box can hold line breaks, since an <input> would turn pasted ones into spaces.
form.addEventListener("keydown", (event) => {
  const box = event.target;
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  if (!box.matches("textarea.line") || box.value.includes("\n")) return;
  event.preventDefault();
  form.requestSubmit();
});

addEventListener("beforeunload", (event) => edits && !isLeaving && event.preventDefault());
addEventListener("pageshow", () => (isLeaving = false));

function send(action) {
  requests = requests.then(async () => {
    if (isLeaving) return;
    form.ariaBusy = "true";
    await exchange(action).catch(() => showFailure("The server cannot be reached."));
    form.ariaBusy = null;
  });
  return requests;
}

async function exchange(action) {
  const editsBefore = edits;
  // A credential in the page's own address would make fetch throw.
  const response = await fetch(location.origin + location.pathname, {
    method: "POST",
    body: new URLSearchParams([...new FormData(form), ...Object.entries(action), ["script", ""]]),
    redirect: "manual",
    signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS),
  });
  if (response.status === 201) {
    isLeaving = true;
    return location.assign(response.headers.get("Location"));
  }
  if (response.type === "opaqueredirect") return showFailure("Sign in again, in another tab.");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("form.entry");
  if (!fresh) {
    const reason = page.querySelector("main [role=alert] p")?.textContent;
    return showFailure(reason ?? `The server responded with status ${response.status}.`);
  }
  // A value that was moved to another editor must not replace what was typed there since.
  if (action.switch && (edits !== editsBefore || !fresh.querySelector("[data-rewritten]"))) return;
  replaceContent(document.adoptNode(fresh));
  if (response.ok) form.querySelector("[autofocus]")?.focus();
  else scrollToProblem();
}

// Replaces the form's content with the server's, except for what was typed.
function replaceContent(fresh) {
  const typed = new Map([...form.querySelectorAll(TYPED)].map((each) => [each.name, each]));
  const focused = document.activeElement;
  const [top, scrolled] = [focused.getBoundingClientRect().top, scrollY];
  for (const control of fresh.querySelectorAll(TYPED)) {
    if (typed.has(control.name) && !control.closest("[data-rewritten]")) {
      restore(control, typed.get(control.name));
    }
  }
  for (const place of fresh.querySelectorAll("[data-left-over]")) {
    place.replaceChildren(typed.get(place.dataset.leftOver) ?? "");
  }
  form.replaceChildren(...fresh.childNodes);
  form.querySelectorAll("textarea").forEach(describeLines);
  scrollTo(scrollX, scrolled);
  const same = focused.id ? document.getElementById(focused.id) : null;
  same?.focus({ preventScroll: true });
  if (same) scrollBy(0, same.getBoundingClientRect().top - top);
}

function restore(control, typed) {
  if (control.matches("select")) {
    const isOffered = [...control.options].some((each) => each.value === typed.value);
    if (!isOffered && control.matches(".editors")) return;
    if (!isOffered) control.append(typed.selectedOptions[0].cloneNode(true));
    control.value = typed.value;
    return;
  }
  // The control itself is kept, since a date that is half typed has no value to copy.
  for (const name of ["class", "aria-label", "aria-invalid", "aria-describedby", "autofocus"]) {
    if (control.hasAttribute(name)) typed.setAttribute(name, control.getAttribute(name));
    else typed.removeAttribute(name);
  }
  control.replaceWith(typed);
}

// Says that a box has line breaks where they are masked, or are not expected.
function describeLines(box) {
  if (!box.matches(".masked, .line")) return;
  const lines = box.value.replace(/\n$/, "").split("\n").length;
  const notes = [lines > 1 && `${lines} lines.`, box.value.endsWith("\n") && "Ends with a line break."];
  box.parentElement.dataset.lines = notes.filter(Boolean).join(" ");
}

function showFailure(reason) {
  const notice = Object.assign(document.createElement("p"), { className: "notice failed", role: "alert" });
  notice.textContent = `${reason} ${NOTHING_LOST}`;
  form.querySelector("[role=alert]")?.remove();
  form.prepend(notice);
  notice.scrollIntoView({ block: "center" });
}

function scrollToProblem() {
  const first = form.querySelector(".reason") ?? form.querySelector("[role=alert]");
  first?.scrollIntoView({ block: "center" });
}

// Runs on every page. It ignores the second half of a double click, and restores filters on Back.

// The second click can arrive after the next page has loaded, so the first is kept in storage.
// Whatever button is now under the pointer, it is not the one that the person aimed at.
const REPEAT_MILLISECONDS = 1000;
document.addEventListener("click", (event) => {
  const control = event.target.closest("a, button");
  if (!control || !event.detail) return; // A click from the keyboard has no place.
  const click = { x: event.clientX, y: event.clientY, at: Date.now() };
  const last = JSON.parse(sessionStorage.getItem("jobshape-click"));
  const isRepeat = last && click.at - last.at < REPEAT_MILLISECONDS && Math.hypot(click.x - last.x, click.y - last.y) < 8;
  if (isRepeat && control.form?.method === "post" && control.name !== "add") event.preventDefault();
  else sessionStorage.setItem("jobshape-click", JSON.stringify(click));
});

// On Back, a browser restores what was typed, which is not the filter that this page applies.
addEventListener("pageshow", (event) => event.persisted && document.querySelector("form.filters")?.reset());

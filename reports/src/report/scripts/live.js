// Reloads the page of a run that is still going, and keeps the reader's place.

const RELOAD_MS = 10_000;
/** The run writes the time into the page every five seconds. */
const SILENCE_MS = 60_000;
/** A reload waits until the reader has left the page alone for this long. */
const IDLE_MS = 3_000;

const focusable = () => all("form [name]");
const detailsKey = (details) =>
  `${details.closest("section")?.id} ${one("summary", details).textContent}`;

function reloadInPlace() {
  // Sections grow as the run goes on, so the place is measured from the one that is in view.
  const section = all("section").findLast((section) => section.getBoundingClientRect().top <= 0);
  const place = {
    section: section?.id,
    offset: section ? -section.getBoundingClientRect().top : scrollY,
    open: all("details[open]").map(detailsKey),
    focus: focusable().indexOf(document.activeElement),
  };
  history.scrollRestoration = "manual";
  // Without its fragment, the address does not pull the page back to a section.
  history.replaceState({ view, place }, "", location.href.split("#")[0]);
  location.reload();
}

function restorePlace({ section, offset, open, focus }) {
  for (const details of all("details")) details.open = open.includes(detailsKey(details));
  focusable()[focus]?.focus({ preventScroll: true });
  const top = section && document.getElementById(section)?.getBoundingClientRect().top;
  scrollTo(0, offset + (top === undefined ? 0 : top + scrollY));
  history.replaceState(null, "");
  // Any sooner, Chromium could still restore its own position over this one.
  for (const type of ["pointerdown", "keydown", "wheel"]) {
    addEventListener(type, () => (history.scrollRestoration = "auto"), { once: true });
  }
}

function followRun(alive) {
  const status = one("#live span");
  if (Date.now() - alive > SILENCE_MS) {
    const time = new Date(alive).toLocaleString();
    status.textContent = `This run has stopped without finishing. It was last alive at ${time}. `;
    status.after(button("Check again", reloadInPlace));
    for (const badge of all(".facts .badge")) badge.textContent = "stopped";
    return;
  }
  let due = Date.now() + RELOAD_MS;
  let isPaused = true;
  const pause = button("", toggle);
  function toggle() {
    isPaused = !isPaused;
    pause.textContent = isPaused ? "Resume" : "Pause";
    status.textContent = isPaused ? "This page is paused. " : "This page follows the run. ";
  }
  toggle();
  status.after(pause);
  for (const type of ["pointerdown", "pointermove", "keydown", "scroll"]) {
    addEventListener(type, () => (due = Math.max(due, Date.now() + IDLE_MS)), {
      capture: true,
      passive: true,
    });
  }
  const timer = setInterval(() => {
    if (isPaused || Date.now() < due || getSelection().type === "Range") return;
    clearInterval(timer);
    reloadInPlace();
  }, 250);
}

const { alive } = document.documentElement.dataset;
if (alive) followRun(1000 * Number(alive));
if (history.state?.place) restorePlace(history.state.place);

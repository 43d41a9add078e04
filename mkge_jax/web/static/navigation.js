// Addresses and history. The address after # says what is shown. Each entry of the history also has a `visit`: how far
// its lists were opened, its scroll position and the row in focus. Back and reload bring both back.

const main = document.querySelector("main");
let key, isRestoring = false;

export let visit;

export const address = (view, parameters = {}) => `#${view}?${new URLSearchParams(parameters)}`;

/** The view's name and parameters. */
export function place() {
  const [name, parameters] = location.hash.slice(1).split("?");
  return [name, Object.fromEntries(new URLSearchParams(parameters))];
}

/** Shows an address as a new entry. `state` is kept with the entry, for what is too large for an address. */
export function go(hash, state = null) {
  if (state || hash !== location.hash) history.pushState(state, "", hash);
  refresh();
}

/** Changes parameters of this entry, for a view that has already shown the change. */
export function amend(changes) {
  const [name, parameters] = place();
  history.replaceState(history.state, "", address(name, { ...parameters, ...changes }));
}

/** Shows this entry again. */
export const refresh = () => dispatchEvent(new Event("popstate"));

function keepVisit() {
  try {
    if (key) sessionStorage.setItem(key, JSON.stringify(visit));
  } catch {
    // Storage is full or switched off, so a later visit starts at the top.
  }
}

function storedVisit() {
  try {
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
}

/** Parts of a view come at different times, so this follows each until none is waiting or the user moves. */
function restore() {
  if (!isRestoring) return;
  scrollTo(0, visit.scroll);
  [...main.querySelectorAll(".row")].find((row) => row.dataset.key === visit.row)?.focus({ preventScroll: true });
  isRestoring = Boolean(main.querySelector(".waiting"));
}

/** Calls `show` now, and whenever the address changes. It returns the view's element. */
export function navigate(show) {
  function arrive() {
    keepVisit();
    if (!history.state?.key) history.replaceState({ ...history.state, key: `visit ${Math.random()}` }, "");
    key = history.state.key;
    visit = storedVisit() ?? { scroll: 0, pages: {} };
    isRestoring = true;
    main.replaceChildren(show());
  }
  history.scrollRestoration = "manual";
  new MutationObserver(restore).observe(main, { childList: true, subtree: true });
  for (const type of ["wheel", "touchmove", "keydown", "pointerdown"]) addEventListener(type, () => (isRestoring = false));
  addEventListener("scroll", () => isRestoring || (visit.scroll = scrollY));
  addEventListener("focusin", ({ target }) => (visit.row = target.closest(".row")?.dataset.key));
  addEventListener("pagehide", keepVisit);
  addEventListener("popstate", arrive);
  arrive();
}

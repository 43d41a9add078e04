// Reviewing without the mouse.

import { byId, element, styled } from "./common.js";
import { keyOf, revert } from "./decisions.js";
import { choiceIn, choose } from "./rows.js";

const rows = () => [...document.querySelectorAll(".row")];

function focus(row) {
  row?.focus({ preventScroll: true });
  row?.scrollIntoView({ block: "nearest" });
}

/** With no row in focus, it takes the first in view. Past the last row, it asks for more. */
function move(from, step) {
  const all = rows(), next = from ? all[all.indexOf(from) + step] : all.find((row) => row.getBoundingClientRect().top >= 0);
  if (next) focus(next);
  else if (step > 0) from?.closest(".paged").querySelector(".more:not([hidden])")?.click();
}

async function undoLast() {
  const keys = (await revert()).map(({ about }) => keyOf(about));
  focus(rows().find((row) => keys.includes(row.dataset.key)));
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select, textarea")) return;
  const key = event.key.toLowerCase(), row = event.target.closest(".row"), choice = row && choiceIn(row, key);
  if (key === "j" || (row && key === "arrowdown")) move(row, 1);
  else if (key === "k" || (row && key === "arrowup")) move(row, -1);
  else if (key === "/") byId("text").select();
  else if (event.repeat) return; // A key that is held down must not decide a whole list.
  else if (key === "u") undoLast();
  else if (choice) {
    choose(row, choice);
    move(row, 1);
  } else return;
  event.preventDefault();
}

/** A line that names the keys. `choices` has the meaning of those that decide. */
export function keyHints(choices) {
  const hints = Object.entries({ j: "next", k: "previous", ...choices, u: "take back the last step" });
  return styled("p", "keys muted", hints.map(([key, meaning]) => element("span", {}, element("kbd", {}, key), ` ${meaning}`)));
}

// Messages about the server, in a corner that stays in view. Each topic has at most one.

import { button, byId, element, styled } from "./common.js";

const shown = new Map();

export function dismiss(topic) {
  shown.get(topic)?.remove();
  shown.delete(topic);
}

export function notify(topic, text, className = "") {
  dismiss(topic);
  const close = button("×", () => dismiss(topic), { ariaLabel: "Close" });
  shown.set(topic, styled("div", `notice ${className}`, element("p", {}, text), close));
  byId("notices").append(shown.get(topic));
}

// What views are made of.

import { model } from "./asking.js";
import { button, element, failure, present, styled } from "./common.js";
import { address, visit } from "./navigation.js";

export const number = (count) => count.toLocaleString("en");
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const nameOf = ({ entity, name }) => name || entity;
export const note = (...children) => styled("p", "muted", ...children);
export const panel = (title, ...children) => styled("section", "panel", element("h2", {}, title), ...children);
export const heading = (title, ...controls) => styled("div", "heading", element("h2", {}, title), styled("div", "chips", controls));
export const field = (label, control) => styled("label", "field", styled("span", "muted", label), control);

/** Names the view in the browser's tab and history. */
export function entitle(title) {
  document.title = present([title, model?.name, "mkge"]).join(" · ");
}

export function picture(named) {
  const frame = element("span", { className: "picture", ariaHidden: "true" }, [...nameOf(named)][0]);
  if (model.has_thumbnails) {
    const image = element("img", { alt: "", loading: "lazy", onerror: () => image.remove() });
    image.src = `api/picture?${new URLSearchParams({ entity: named.entity })}`;
    frame.append(image);
  }
  return frame;
}

export function link(className, named, ...children) {
  const title = present([named.entity, named.description]).join(": ");
  return element("a", { className, title, href: address("entity", { id: named.entity }) }, children);
}

/** The whole name, and what tells it from a namesake's. */
function label(named) {
  return element("span", {}, styled("bdi", "name", nameOf(named)), named.qualifier && styled("bdi", "qualifier", named.qualifier));
}

export const chip = (named) => link("chip", named, picture(named), label(named));

export function card(named, ...details) {
  const lines = present([named.description, details]).map((line) => styled("bdi", "muted", line));
  return link("card", named, picture(named), styled("span", "words", label(named), lines));
}

/**
 * A list that grows in place, and is as long again after Back or a reload.
 * `load(start, count)` gives the elements of one page. `name` tells the lists of a view apart.
 */
export async function paged({ name, total, first, step = first, className = "", load }) {
  const list = styled("div", className), problem = element("div", {}), { pages } = visit;
  const more = button("", extend, { className: "more" });
  let shown = 0, loaded = 0;

  async function loadPage() {
    const count = Math.min(loaded ? step : first, total - shown), items = await load(shown, count);
    list.append(...items);
    shown += count;
    loaded += 1;
    more.hidden = shown >= total;
    more.textContent = total - shown > step ? `Show ${number(step)} more of ${number(total - shown)}` : `Show ${number(total - shown)} more`;
    return items;
  }

  async function extend() {
    if (more.matches(".waiting")) return;
    more.classList.add("waiting");
    problem.replaceChildren();
    try {
      const [item] = await loadPage();
      pages[name] = loaded;
      item?.focus({ preventScroll: true });
      item?.scrollIntoView({ block: "nearest" });
    } catch (error) {
      problem.append(failure(error));
    }
    more.classList.remove("waiting");
  }

  do await loadPage();
  while (loaded < (pages[name] ?? 1) && shown < total);
  return styled("div", "paged", list, more, problem);
}

// The views for finding an entity: home, and search by text or by picture.

import { ask, askAnew, described, lookUpNames, model } from "./asking.js";
import { byId, element, later, styled } from "./common.js";
import { address, go } from "./navigation.js";
import { notify } from "./notices.js";
import { card, counted, entitle, note, paged, panel } from "./pieces.js";

const CARDS = 12, MORE_CARDS = 48, MATCHES = 96, MAX_PICTURE_MB = 12;

export function home() {
  entitle("");
  const sizes = [counted(model.entities, "entity", "entities"), counted(model.relations.length, "relation"), counted(model.facts, "fact")];
  const relations = model.relations.map((relation) => element("a", { className: "relation", href: address("review", { relation }) }, relation));
  return [
    styled("div", "hero", element("div", {}, element("h1", {}, model.name), note(sizes.join(" · ")))),
    panel("Well-connected entities", styled("div", "cards", model.examples.map((named) => card(named)))),
    panel("Review the missing facts of a relation", styled("div", "chips", relations)),
  ];
}

export async function nameCards(text) {
  const { found, total } = await lookUpNames({ text, top_k: CARDS });
  if (!total) return note("No name holds that text.");
  const load = async (start, top_k) => (start ? (await lookUpNames({ text, start, top_k })).found : found).map((named) => card(named));
  return [note(counted(total, "match", "matches")), await paged({ name: "names", total, first: CARDS, step: MORE_CARDS, className: "cards", load })];
}

function matchCards({ matches }) {
  async function load(start, count) {
    const page = matches.slice(start, start + count), named = await described(page.map(({ entity }) => entity));
    return page.map(({ entity, by, score }) => card(named.get(entity), `Match ${score.toFixed(2)}, by its ${by === "image" ? "picture" : by}`));
  }
  return paged({ name: "matches", total: matches.length, first: CARDS, className: "cards", load });
}

export function search({ text = "" }) {
  entitle(`Find “${text}”`);
  byId("text").value = text;
  if (!text.trim()) return note("Type a name to look for.");
  return [
    panel("By name", later(nameCards(text))),
    model.reads_text && panel("By meaning", later(ask("search", { text, top_k: MATCHES }).then(matchCards))),
  ];
}

/** The picture is kept with its entry of the history. */
export function searchByPicture({ file }) {
  entitle(`Find by picture ${file ?? ""}`.trim());
  const src = history.state.picture;
  if (!src) return note("A link does not carry its picture. Choose one with “By picture”.");
  const found = askAnew("search", { pictures: [src.slice(src.lastIndexOf(",") + 1)], top_k: MATCHES });
  const image = element("img", { src, alt: "", onerror: () => image.remove() });
  return [
    styled("div", "hero", styled("span", "picture", image), element("div", {}, element("h1", {}, "Your picture"), note(file))),
    panel("Most alike", later(found.then(matchCards))),
  ];
}

export function choosePicture({ target }) {
  const [file] = target.files, reader = new FileReader();
  if (!file) return;
  target.value = "";
  if (file.size > MAX_PICTURE_MB * 1e6) return notify("picture", `${file.name} is larger than ${MAX_PICTURE_MB} MB. Choose a smaller picture.`, "bad");
  reader.onload = () => go(address("picture", { file: file.name }), { picture: reader.result });
  reader.onerror = () => notify("picture", `${file.name} could not be read.`, "bad");
  reader.readAsDataURL(file);
}

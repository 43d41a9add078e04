// The view of the decisions, with their download, and their count in the header.

import { model } from "./asking.js";
import { button, byId, element, styled } from "./common.js";
import { changesGraph, decide, download, loadDecisions, revert, review, undoing } from "./decisions.js";
import { counted, entitle, heading, note, number } from "./pieces.js";
import { tabs } from "./review.js";
import { factRow, pairRow, rowsOf, suggestionRow } from "./rows.js";

const ROW_OF = { accept: suggestionRow, reject: suggestionRow, keep: factRow, withdraw: factRow, merge: pairRow, separate: pairRow };

const pending = () => review.decisions.filter(changesGraph);

function controls() {
  const count = pending().length, undoAll = () => decide(() => undoing(pending()));
  const buttons = [
    button(count ? `Download ${counted(count, "decision")}` : "Nothing to download", download, { id: "download", className: "primary", disabled: !count }),
    button("Undo all", undoAll, { id: "undo-all", disabled: !count }),
    button("Take back the last step", revert, { id: "revert" }),
  ];
  return element(
    "section",
    { id: "applying", className: "panel" },
    styled("div", "chips", buttons),
    count > 0 && note("Then run this. The server loads the new model, and clears the decisions that it holds."),
    count > 0 && element("pre", {}, `mkge update --workdir=…/${model.name} --data=${review.file}`),
    review.set_aside > 0 && note(`Set aside: ${counted(review.set_aside, "decision")} on another graph, until that graph is back in this folder.`),
  );
}

addEventListener("decisions", () => {
  const count = pending().length, focused = document.activeElement.closest("#applying button")?.id;
  byId("decided").textContent = count ? `${number(count)} to apply` : "Decisions";
  byId("decided").classList.toggle("primary", count > 0);
  byId("applying")?.replaceWith(controls());
  byId(focused)?.focus();
});

/** A row that is undone stays until the view is shown again, so that it can be decided anew. */
async function listed(name, title, decisions, ...children) {
  const ends = ({ about }) => [about[0], about.at(-1)];
  const rows = await rowsOf(name, decisions.toReversed(), ends, ({ action, about }, named) => ROW_OF[action](about, named));
  return styled("section", `panel ${name}`, heading(title), children, rows);
}

export async function decisions() {
  entitle("Decisions");
  await loadDecisions();
  const settled = review.decisions.filter((decision) => !changesGraph(decision));
  const panels = await Promise.all([
    pending().length ? listed("pending", "To apply, newest first", pending()) : styled("section", "panel", note("No decision is waiting to be applied.")),
    settled.length > 0 && listed("settled", "Left as they are", settled, note("These change nothing. They are kept so that you are not asked again.")),
  ]);
  return [tabs(), controls(), panels];
}

// The lists of what may be wrong in the graph. The server makes each once for a model.

import { lookUpFindings } from "./asking.js";
import { element, later, styled } from "./common.js";
import { keyHints } from "./keyboard.js";
import { amend } from "./navigation.js";
import { counted, entitle, heading, note, number } from "./pieces.js";
import { tabs } from "./review.js";
import { factRow, pairRow, rowsOf, tripleOf } from "./rows.js";

const WAITING = "Working this out, once for this model. On a large graph it takes minutes, and you can use the other pages meanwhile.";

const moreNote = ({ is_cut }) => is_cut && note("There may be more. They move up once decisions on these have been applied.");

async function doubtList(relation) {
  const answer = await lookUpFindings("audit");
  if (!answer.rows.length) return note("No fact looks doubtful.");
  const byRelation = Map.groupBy(answer.rows, (row) => row.relation), list = element("div", {});
  const options = [...byRelation].map(([own, rows]) => new Option(`${own} (${number(rows.length)})`, own, false, own === relation));
  const ends = ({ head, tail, instead }) => [head, tail, ...(instead ? [instead[0], instead[2]] : [])];
  const rows = () => rowsOf(`doubts ${menu.value}`, byRelation.get(menu.value) ?? answer.rows, ends, (row, named) => factRow(tripleOf(row), named, row));
  const onchange = () => {
    amend({ relation: menu.value });
    list.replaceChildren(later(rows()));
  };
  const menu = element("select", { id: "relation", ariaLabel: "Relation", onchange }, new Option("any relation", ""), options);
  list.append(await rows());
  return [heading(counted(answer.rows.length, "doubtful fact"), menu), keyHints({ y: "keep", n: "withdraw", r: "replace" }), list, moreNote(answer)];
}

export function doubts({ relation }) {
  entitle("Doubtful facts");
  const advice = note("Facts that may be wrong, the most doubtful first. Keep the true ones and withdraw the false ones.");
  return [tabs(), styled("section", "panel", advice), styled("section", "panel", later(doubtList(relation), WAITING))];
}

async function pairs() {
  const answer = await lookUpFindings("duplicates"), { rows } = answer, pair = ({ id, into }) => [id, into];
  if (!rows.length) return note("No two entities look like one.");
  return [
    heading(counted(rows.length, "pair")),
    keyHints({ y: "merge into second", r: "merge into first", n: "not the same" }),
    await rowsOf("duplicates", rows, pair, (row, named) => pairRow(pair(row), named, row)),
    moreNote(answer),
  ];
}

export function duplicates() {
  entitle("Duplicates");
  const advice = note("Entities that may be one, the likeliest first. After a merge, the one that stays has the facts of both.");
  return [tabs(), styled("section", "panel", advice), styled("section", "panel", later(pairs(), WAITING))];
}

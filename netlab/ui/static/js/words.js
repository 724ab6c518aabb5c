// How names, numbers and verdicts are written. A verdict has a sign and a word as well as a colour.
import { h } from "./dom.js";

export const SIGNS = { allowed: "✓", dropped: "✕", mixed: "◐", inconclusive: "?", warning: "⚠", note: "→" };

export const tag = (kind, ...text) => h(`span.tag.${kind}`, `${SIGNS[kind]} `, text);
export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const byName = new Intl.Collator("en", { numeric: true }).compare;
export const short = (target) => target.replace(/^default\//, "");
export const lastPart = (target) => target.split("/").at(-1);
export const place = ({ where, device }) => [short(where), device].filter(Boolean).join(" ");

/** What `observe --pod` takes for a workload's pods: the start of their names. */
export const podPrefix = (workload) => `${workload.split("/")[0]}/${lastPart(workload)}`;

/** A FILE:LINE without its folders, which the tooltip has. */
export const fileName = (path) => h("span.file", { title: path }, lastPart(path));

/** An explanation, with the rules' files in brackets shortened. */
export const sentence = (text) =>
  text.split(/(?<= \()(\/[^\s()]+:\d+)(?=\))/).map((part, at) => (at % 2 ? fileName(part) : part));

/** The namespace, where it is worth showing, and the name, without the kind between them. */
export function nameParts(target) {
  const namespace = target.split("/")[0];
  return [namespace !== "default" && h("span.muted", `${namespace}/`), lastPart(target)];
}

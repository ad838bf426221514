// A form for a job's params, made from their JSON Schema. The server does the validating.

import { h } from "../core/dom.js";
import { fromWallTime, zoneName } from "../core/format.js";
import { readJson } from "../core/json.js";
import { field, input, parseJson, select } from "./actions.js";

/** @typedef {{read: (text: string, label: string) => unknown, attributes?: Json, hint?: string}} Kind */

/** A number as people type it, such as `.5`, `007` or `+1.`, in JSON's spelling. @param {string} text @param {string} label */
function spelt(text, label) {
  const found = /^([+-]?)(?=\.?\d)0*(\d*)(?:\.(\d*))?(e[+-]?\d+)?$/i.exec(text.trim());
  if (!found) throw new Error(`${label}: ${text.trim()} is not a number`);
  const [, sign, whole, fraction, exponent = ""] = found;
  return `${sign === "-" ? "-" : ""}${whole || "0"}${fraction ? `.${fraction}` : ""}${exponent}`;
}

/** @type {Record<string, Kind>} */
const KINDS = {
  string: { read: (text) => text },
  number: { read: (text, label) => readJson(spelt(text, label)), attributes: { inputmode: "decimal" } },
  // As text, since a JSON number would lose digits.
  decimal: { read: spelt, attributes: { inputmode: "decimal" } },
  date: { read: (text) => text, attributes: { type: "date" } },
  "date-time": { read: fromWallTime, attributes: { type: "datetime-local", step: 1 } },
};

/** @param {unknown} value */
const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @param {Json} schema @param {Json} own The task's params, which a run gets in place of the schema's defaults. */
export function schemaForm(schema, own) {
  /** Follows a reference, and sees through "or null". @param {Json} part @returns {Json} */
  function resolved(part) {
    const options = part.anyOf?.filter((/** @type {Json} */ option) => option.type !== "null");
    const inner = options?.length === 1 ? options[0] : part;
    return { ...schema.$defs?.[inner.$ref?.split("/").pop()], ...inner, ...part };
  }

  /** @param {Json} about @returns {Kind | undefined} */
  function scalar({ type, format, anyOf = [] }) {
    const types = anyOf.map((/** @type {Json} */ option) => option.type);
    if (types.includes("number") && types.includes("string")) return KINDS.decimal;
    if (type === "string") return KINDS[format === "date" || format === "date-time" ? format : type];
    return ["integer", "number"].includes(type) ? KINDS.number : undefined;
  }

  /** @param {Json} about @returns {Kind} */
  function composite(about) {
    const item = about.type === "array" && scalar(resolved(about.items ?? {}));
    if (!item) return { read: (text, label) => parseJson(label, text), hint: "JSON." };
    // Whole instants are typed here, each with its offset.
    const { read } = item === KINDS["date-time"] ? KINDS.string : item;
    return {
      read: (text, label) =>
        text.trim().startsWith("[")
          ? parseJson(label, text)
          : text
              .split(text.trim().includes("\n") ? "\n" : ",")
              .filter((each) => each.trim())
              .map((each) => read(each.trim(), label)),
      hint: "One to a line, with commas between, or as a JSON list.",
    };
  }

  const properties = Object.entries(schema.properties).map(([name, part]) => {
    const about = resolved(part);
    /** @type {unknown[] | undefined} */
    const choices = about.enum ?? (about.type === "boolean" ? [true, false] : undefined);
    const value = Object.hasOwn(own, name) ? own[name] : about.default;
    const usual = value === undefined || value === null ? "" : shown(value);
    const plain = choices ? undefined : scalar(about);
    const kind = choices ? { read: readJson } : (plain ?? composite(about));
    const control = choices
      ? select(
          {
            "": usual && `Default (${usual})`,
            ...Object.fromEntries(choices.map((each) => [` ${JSON.stringify(each)}`, String(each)])),
          },
          "",
          { name },
        )
      : plain
        ? input({ name, placeholder: usual, ...plain.attributes })
        : h("textarea", { name, rows: 2, placeholder: usual });
    const hints = [
      schema.required?.includes(name) && !Object.hasOwn(own, name) && "Required.",
      about.description,
      "hint" in kind && kind.hint,
      plain === KINDS["date-time"] && `In ${zoneName()}.`,
      // These controls show no placeholder.
      plain?.attributes?.type && usual && `If empty, ${usual}.`,
    ];
    const label = about.title ?? name;
    return { name, label, kind, box: field(label, control, hints.filter(Boolean).join(" ")) };
  });

  /** Those left empty are left out. @param {Record<string, string>} values */
  function read(values) {
    const given = properties.filter(({ name }) => values[name]);
    return Object.fromEntries(given.map(({ name, label, kind }) => [name, kind.read(values[name], label)]));
  }
  return { fields: properties.map(({ box }) => box), read };
}

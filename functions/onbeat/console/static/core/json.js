// JSON that survives a round trip. JavaScript would round an id such as 1234567890123456789, and write 1.0 as 1.

const raw = /** @type {{rawJSON?: (text: string) => object}} */ (JSON).rawJSON;

/** @param {string} text @param {(value: number, source: string) => boolean} keeps Which numbers stay as written. */
function parse(text, keeps) {
  /** @param {string} _name @param {unknown} value @param {{source?: string}} [context] */
  const revive = (_name, value, { source } = {}) =>
    raw && typeof value === "number" && source && keeps(value, source) ? raw(source) : value;
  return JSON.parse(text, revive);
}

/** @param {string} source */
const isInteger = (source) => /^-?\d+$/.test(source);

/** For a reply that is shown, or calculated with. @param {string} text @returns {any} */
export const readJson = (text) =>
  /\d{16}/.test(text)
    ? parse(text, (value, source) => !Number.isSafeInteger(value) && isInteger(source))
    : JSON.parse(text);

/** @param {string} number */
const digitsOf = (number) => number.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");

/** For what is sent on. Throws for a decimal that the server would round. @param {string} text @returns {any} */
export const readExactJson = (text) =>
  parse(text, (value, source) => {
    if (!isInteger(source) && digitsOf(source) !== digitsOf(String(value)))
      throw new Error(`${source} would be rounded to ${value}. To keep every digit, write it in quotes`);
    return source !== String(value);
  });

/** @template T @param {T} value @returns {T} */
export const copyJson = (value) => readExactJson(JSON.stringify(value));

/** @param {unknown} one @param {unknown} other */
export const sameJson = (one, other) => JSON.stringify(one) === JSON.stringify(other);

/** @param {unknown} value @returns {value is Json} */
export const isObject = (value) => JSON.stringify(value)?.[0] === "{";

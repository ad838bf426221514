// Starts the console. It imports nothing, so that it is the only script that must arrive at the first attempt.
//
// On AWS each request takes a Lambda execution, of which a new account has ten. A browser asks for all of a module's
// imports at once, and never asks again for one that failed. So this fetches the files into the browser's cache, a few
// at a time and with retries, and only then imports them.

const AT_ONCE = 4;
const ATTEMPTS = 8;
const RELOAD_MS = 10_000;

const { root = "", files = "" } = document.body.dataset;
const names = files.split(" ");

/** Returns whether the file arrived. @param {string} name */
async function load(name) {
  for (let attempt = 1; attempt <= ATTEMPTS; attempt += 1) {
    try {
      const response = await fetch(root + name);
      await response.arrayBuffer();
      if (response.ok) return true;
    } catch {
      // A lost connection is tried again like a refusal.
    }
    await new Promise((resolve) => setTimeout(resolve, Math.min(100 * 2 ** attempt, 3000) * (0.5 + Math.random())));
  }
  return false;
}

/** @param {string} name */
function applyStyles(name) {
  const link = Object.assign(document.createElement("link"), { rel: "stylesheet", href: `${root}styles/${name}.css` });
  return new Promise((resolve, reject) => {
    document.head.append(Object.assign(link, { onload: resolve, onerror: reject }));
  });
}

async function work() {
  for (let name; (name = names.pop());) if (!(await load(name))) throw new Error(`${name} did not arrive`);
}

try {
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  await Promise.all(["frame", "parts", "controls", "charts", "pages"].map(applyStyles));
  await import(new URL(`${root}core/main.js`, document.baseURI).href);
} catch (error) {
  names.length = 0;
  document.body.textContent = "The console could not be loaded. It tries again when Onbeat answers.";
  const answers = () =>
    fetch(`${root}core/boot.js`, { cache: "no-store" }).then(
      ({ ok }) => ok,
      () => false,
    );
  setInterval(async () => (await answers()) && location.reload(), RELOAD_MS);
  throw error;
}

export {};

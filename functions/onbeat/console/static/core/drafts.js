// What the user has typed and not saved. It stays in this tab, for this user and tenant, until they sign out.

import { session, STORAGE_NAME } from "./session.js";

/** @template T @param {string} subject */
export function draftOf(subject) {
  const name = `${STORAGE_NAME} draft ${JSON.stringify([session.identity.id, session.chosenTenant, subject])}`;
  return {
    /** @returns {T | null} */
    read: () => JSON.parse(sessionStorage.getItem(name) ?? "null"),
    /** @param {T | null} draft */
    keep: (draft) => (draft ? sessionStorage.setItem(name, JSON.stringify(draft)) : sessionStorage.removeItem(name)),
  };
}

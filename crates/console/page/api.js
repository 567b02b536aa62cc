// Asking the console's server.

import { find, notice, update } from "./dom.js";

const TOKEN = "pillion-token";
const TOAST_MS = 8000;
let toastTimer = 0;

export class Refused extends Error {
  /** @param {number} status @param {string} cause */
  constructor(status, cause) {
    super(cause);
    this.status = status;
  }
}

/** It is kept for this tab alone. @param {string} token */
export const setToken = (token) => sessionStorage.setItem(TOKEN, token.trim());

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string} operation @param {unknown} [body] @returns {Promise<any>} */
export async function ask(operation, body = {}) {
  // A character that no header can carry would throw, where a wrong token should be refused.
  const token = (sessionStorage.getItem(TOKEN) ?? "").replace(/[^ -~]/g, "?");
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${token}` };
  const response = await fetch(`api/${operation}`, { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw new Refused(response.status, answer.error);
  return answer;
}

/** @param {unknown} error @returns {string} */
export const causeOf = (error) => (error instanceof Refused ? error.message : "the console's server does not answer");

/** Changes something, and has the page look again. A refusal is shown. @param {string} operation @param {unknown} body */
export async function act(operation, body) {
  try {
    await ask(operation, body);
  } catch (error) {
    const toast = find("#toast", HTMLElement);
    update(toast, notice("error", `Cannot ${operation}`, causeOf(error)));
    toast.hidden = false;
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => (toast.hidden = true), TOAST_MS);
  }
  lookAgain();
}

export const lookAgain = () => document.dispatchEvent(new Event("changed"));

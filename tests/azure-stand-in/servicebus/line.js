"use strict";

/** Messages that wait, lowest sequence number first. @template {{sequence: number}} T */
class Line {
  /** @type {T[]} */
  #items = [];
  #head = 0;

  /** @returns {T | undefined} */
  get first() {
    return this.#items[this.#head];
  }

  /** @param {T} item */
  add(item) {
    const last = this.#items.at(-1);
    if (!this.first || !last || last.sequence < item.sequence) return void this.#items.push(item);
    // One that comes back belongs near the front.
    let place = this.#head;
    while (this.#items[place].sequence < item.sequence) place++;
    this.#items.splice(place, 0, item);
  }

  shift() {
    const item = this.first;
    if (item && ++this.#head * 2 > this.#items.length) [this.#items, this.#head] = [this.#items.slice(this.#head), 0];
    return item;
  }
}

module.exports = { Line };

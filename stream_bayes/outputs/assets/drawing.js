// Asking for the page to be drawn again. Several requests in a row draw it once.

let draw;
let isDue = false;

export const drawWith = (given) => (draw = given);

export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw();
  });
}

/** Change a choice that is too small for the address, such as an axis. */
export function choose(target, choices) {
  Object.assign(target, choices);
  redraw();
}

/** Once it is drawn, bring the element into view, so that a tap shows its result. */
export function reveal(id) {
  setTimeout(() => {
    const element = document.getElementById(id);
    const top = element?.getBoundingClientRect().top;
    if (top < 0 || top > 0.6 * innerHeight) element.scrollIntoView({ block: "start" });
  });
}

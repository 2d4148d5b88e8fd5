// What Python wrote into the page: the declared figures of each part of a report, the parts and
// columns of each kind of model and, in a saved page, all that a server would otherwise give.

export const { parts, kinds, saved } = JSON.parse(document.getElementById("given").textContent);

// What Python wrote into the page: the declared figures of each part of a report and, in a
// saved page, all that a server would otherwise give.

export const { parts, saved } = JSON.parse(document.getElementById("given").textContent);

// What Python wrote into the page: the declared figures of each part of a report and, in a
// saved page, the report and its curves.

export const { parts, saved } = JSON.parse(document.getElementById("given").textContent);

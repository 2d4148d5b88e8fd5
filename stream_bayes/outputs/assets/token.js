// Asking for the server's token. It is kept until the browser's tab closes.

import { h } from "./dom.js";
import { hasToken, useToken } from "./loading.js";

export function tokenForm() {
  const submit = (event) => {
    event.preventDefault();
    useToken(event.target.elements.token.value.trim());
  };
  return h(
    "form.card.token",
    { onsubmit: submit },
    h("h2", null, "This server needs its token"),
    h("p.note", null, "It is the value of STREAM_BAYES_TOKEN where the server runs."),
    h(
      "div.entry",
      null,
      h("input", {
        name: "token",
        type: "password",
        "aria-label": "Token",
        required: "",
        // A header can carry nothing else.
        pattern: "[ -~]+",
        title: "Letters, digits and punctuation, in ASCII",
        draw: (input) => document.activeElement === document.body && input.focus(),
      }),
      h("button.primary", null, "Open"),
    ),
    hasToken() && h("p.error", { role: "alert" }, "The server refused that token."),
  );
}

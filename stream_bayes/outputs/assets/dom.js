// Describing elements, and changing the document only where it differs from the description,
// so that focus, selection and scrolling outlast an update. Text is never parsed as HTML.

const SVG = "http://www.w3.org/2000/svg";

/** `key` tells siblings apart. `draw(element)` fills an element that has no children of ours. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { key, draw, class: extra, ...rest } = properties ?? {};
  const names = [...classes, extra].filter(Boolean).join(" ");
  return { tag, key, draw, properties: { class: names || null, ...rest }, children };
}

export function render(parent, children) {
  const focused = document.activeElement;
  const drawings = [];
  patchChildren(parent, children, drawings);
  // Moving an element takes its focus away.
  if (focused?.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
  for (const draw of drawings) draw();
}

function patchChildren(parent, children, drawings) {
  const old = new Map([...parent.childNodes].map((node) => [node.identity, node]));
  const wanted = identified(children, "");
  const kept = new Set(wanted.map(([identity]) => identity));
  for (const [identity, node] of old) if (!kept.has(identity)) node.remove();
  let next = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = old.get(identity) ?? created(child, parent);
    node.identity = identity;
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (child.tag) patchElement(node, child, drawings);
    else if (node.data !== String(child)) node.data = child;
  }
}

function created({ tag }, parent) {
  if (!tag) return new Text();
  return document.createElementNS(tag === "svg" ? SVG : parent.namespaceURI, tag);
}

/** A child is known by its key or its place. One that is left out still holds its place. */
function identified(children, path) {
  return children.flatMap((child, place) => {
    if (Array.isArray(child)) return identified(child, `${path}${place}.`);
    if (child === null || child === undefined || child === false || child === "") return [];
    return [[`${path}${child.key ?? place} ${child.tag}`, child]];
  });
}

function patchElement(element, { properties, children, draw }, drawings) {
  const before = element.described ?? {};
  element.described = properties;
  // First, since a <select> can only take the value of an option that it has.
  if (draw) drawings.push(() => draw(element));
  else patchChildren(element, children, drawings);
  for (const name of Object.keys({ ...before, ...properties })) {
    const value = properties[name];
    if (name === "value") {
      if (element.value !== String(value)) element.value = value;
    } else if (value === before[name]) continue;
    else if (name.startsWith("on")) element[name] = value;
    else if (value === null || value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
}

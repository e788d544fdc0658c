// The one way to make DOM. A string child is always a text node, so data never becomes markup.

/** `h("a.button.primary", {href, onclick}, "Open")`. The attributes are optional; null and false are left out. */
export const h = (tag, ...rest) => build((name) => document.createElement(name), tag, rest);

export const svg = (tag, ...rest) =>
  build((name) => document.createElementNS("http://www.w3.org/2000/svg", name), tag, rest);

/** Replaces the element's children. */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

function build(create, tag, rest) {
  const [name, ...classes] = tag.split(".");
  const element = create(name);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) assign(element, key, value);
  if (classes.length) element.classList.add(...classes);
  return fill(element, rest);
}

function assign(element, key, value) {
  if (value == null || value === false) return;
  if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
  // The policy forbids `style` attributes, but not the CSS object model.
  else if (key === "vars")
    for (const [name, each] of Object.entries(value)) element.style.setProperty(`--${name}`, each);
  else element.setAttribute(key, value === true ? "" : value);
}

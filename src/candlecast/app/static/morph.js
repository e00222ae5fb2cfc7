// Updates the page in place from new markup, so that focus, typed text, open folds and drawn charts survive.

// Fields whose text the server has not received yet.
export const editedFields = new WeakSet();

const getKey = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}.${node.getAttribute?.("name") ?? ""}`;
const isElement = (node) => node.nodeType === Node.ELEMENT_NODE;

export function morphChildren(target, source) {
  const unmatched = Map.groupBy(target.childNodes, getKey);
  const pairs = [...source.childNodes].map((node) => [unmatched.get(getKey(node))?.shift(), node]);
  for (const node of [...unmatched.values()].flat()) node.remove();
  let cursor = target.firstChild;
  for (const [old, node] of pairs) {
    // Moving an element would blur it, so the text between elements gives way.
    if (old && isElement(old)) while (cursor !== old && !isElement(cursor)) [cursor] = [cursor.nextSibling, cursor.remove()];
    if (old && old === cursor) cursor = cursor.nextSibling;
    else target.insertBefore(old ?? node, cursor);
    if (old) morphNode(old, node);
  }
}

function morphNode(target, source) {
  if (!isElement(target)) return void (target.data !== source.data && (target.data = source.data));
  const isChart = (element) => element.matches(".chart");
  if (isChart(target) !== isChart(source)) return target.replaceWith(source);
  if (isChart(target) || target.matches(".dragging") || target.isEqualNode(source)) return;
  const isPreserved = target.hasAttribute("data-preserve") && source.hasAttribute("data-preserve");
  for (const { name } of [...target.attributes])
    if (!source.hasAttribute(name) && !["open", "aria-pressed"].includes(name)) target.removeAttribute(name);
  for (const { name, value } of source.attributes) if (target.getAttribute(name) !== value) target.setAttribute(name, value);
  if (!isPreserved) morphChildren(target, source);
}

// Gives each field the server's value, unless it is being edited.
export function resetFields(root) {
  for (const field of root.querySelectorAll("input:not([type=file]), select")) {
    const value = field.defaultValue ?? (field.querySelector("[selected]") ?? field.options[0])?.value;
    if (!editedFields.has(field) && field.value !== value) field.value = value;
  }
}

// Reading JSON without rounding. An approver must see, and send back, the very id or amount that was asked for.

/** An integer that a double cannot hold stays as its digits, which `JSON.stringify` writes back. */
export function parseExactly(text) {
  const isRounded = (value, source) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
  const keep = (_, value, context) => (isRounded(value, context?.source) ? JSON.rawJSON(context.source) : value);
  return JSON.parse(text, /\d{16}/.test(text) ? keep : undefined);
}

// Server-sent events over `fetch`, since `EventSource` cannot send a credential.

import { request } from "./api.js";
import { parseExactly } from "./exact.js";

/** Yields `{event, data, id}` until the stream ends. `after` is the id of the last event already seen. */
export async function* events(address, { after, ...options }) {
  const response = await request(address, { ...options, headers: after ? { "Last-Event-ID": after } : {} });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let fields = {};
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) {
      const colon = line.indexOf(": ");
      if (colon > 0) fields[line.slice(0, colon)] = line.slice(colon + 2);
      if (line) continue;
      if (fields.data) yield { ...fields, data: parseExactly(fields.data) };
      fields = {};
    }
  }
}

// Runs the scenarios that pytest names on stdin, one per line, so that Node and the clients load only once.
import { createInterface } from "node:readline";

console.log = console.error;
for await (const line of createInterface({ input: process.stdin })) {
  const { file, name, ...options } = JSON.parse(line);
  let failure = null;
  try {
    await (await import(`./${file}`))[name](options);
  } catch (error) {
    failure = String(error?.stack ?? error);
  }
  process.stdout.write(`${JSON.stringify(failure)}\n`);
}

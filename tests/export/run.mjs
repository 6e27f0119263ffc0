// Arguments: a loader, and a JSON file with calls to the model. Prints each call's result or error.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const model = await (await import(pathToFileURL(process.argv[2]))).load();
const exact = (item) => (typeof item === "string" ? BigInt(item) : item); // JSON rounds long integers
const results = JSON.parse(readFileSync(process.argv[3])).map(([method, arrays, lengths]) => {
  try {
    return model[method](Object.fromEntries(Object.entries(arrays).map(([name, x]) => [name, x.map(exact)])), lengths);
  } catch (error) {
    return error.message;
  }
});
const plain = (_, item) =>
  ArrayBuffer.isView(item) ? Array.from(item) : typeof item === "bigint" ? String(item) : item;
console.log(JSON.stringify(results, plain));

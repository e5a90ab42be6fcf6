// examples/wordcount, in JavaScript. The benchmark also runs this text on a bare QuickJS, so it uses nothing of the SDK.

/** @param {{ text: string }} input */
export default function count({ text }) {
  const ascii = !/[\x80-\uffff]/.test(text);
  return {
    words: text.match(/\S+/g)?.length ?? 0,
    lines: text.split("\n").length - Number(text === "" || text.endsWith("\n")),
    characters: ascii ? text.length : [...text].length,
    bytes: ascii ? text.length : encodeURI(text).replace(/%../g, ".").length,
  };
}

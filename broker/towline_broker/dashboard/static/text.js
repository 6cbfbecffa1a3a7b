// Names and output come from others. As on a terminal, controls are spelled out, so that none hides or reorders text.

const COLOURS = /\x1b\[[0-9;]{0,64}m/g;
const UNSAFE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]/gu;

export function visible(text) {
  return text.replace(COLOURS, "").replaceAll("\r\n", "\n").replace(UNSAFE, spelled);
}

function spelled(character) {
  const code = character.charCodeAt(0).toString(16);
  return code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
}

// A progress bar redraws its line after each carriage return, and only its last state is of interest.
export function settled(output) {
  const lastState = (line) => line.split("\r").findLast(Boolean) ?? "";
  return output.split("\n").map(lastState).join("\n");
}

// As a shell would take them. An executor's task has none.
export function commandLine(words) {
  if (!words) return "Python calls";
  const quoted = (word) => (/^[\w@%+=:,./…-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return words
    .filter((word, place) => word || place)
    .map(quoted)
    .join(" ");
}

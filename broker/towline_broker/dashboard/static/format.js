// Numbers, sizes and times, in the words that the commands use.

const SIZES = [
  ["TB", 2 ** 40],
  ["GB", 2 ** 30],
  ["MB", 2 ** 20],
  ["KB", 2 ** 10],
];
const SPANS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

let clockOffset = 0;

// The broker's clock, which need not agree with the browser's.
export function now() {
  return Date.now() / 1000 + clockOffset;
}

export function setClock(brokersTime) {
  clockOffset = brokersTime - Date.now() / 1000;
}

export function sum(values) {
  return values.reduce((total, value) => total + (value ?? 0), 0);
}

export function number(value) {
  const digits =
    Number.isInteger(value) || value >= 10 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 2 };
  return value > 0 && value < 0.01 ? "<0.01" : value.toLocaleString("en", digits);
}

export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function size(bytes) {
  if (bytes == null) return null;
  const [name, unit] = SIZES.find(([, least]) => bytes >= least) ?? ["B", 1];
  return `${+(bytes / unit).toFixed(1)} ${name}`;
}

// The two largest units, such as 1h 30m.
export function duration(seconds) {
  if (seconds == null) return null;
  if (seconds > 0 && seconds < 0.9995) return `${Math.max(1, Math.round(seconds * 1000))}ms`;
  if (seconds < 10) return `${+Math.max(0, seconds).toFixed(1)}s`;
  const whole = Math.round(seconds);
  const place = SPANS.findIndex(([, unit]) => whole >= unit);
  const [[name, unit], [lesserName, lesserUnit] = ["", 1]] = SPANS.slice(place);
  const lesser = Math.floor((whole % unit) / lesserUnit);
  return `${Math.floor(whole / unit)}${name}${lesser ? ` ${lesser}${lesserName}` : ""}`;
}

export function since(time) {
  return duration(Math.max(0, Math.round(now() - time)));
}

export function ago(time) {
  return now() - time < 60 ? "just now" : `${since(time).split(" ")[0]} ago`;
}

// With its date, unless that is today.
export function moment(time, { seconds = false } = {}) {
  const date = new Date(time * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  const clock = { hour: "2-digit", minute: "2-digit", second: seconds ? "2-digit" : undefined, hourCycle: "h23" };
  return date.toLocaleString([], isToday ? clock : { month: "short", day: "numeric", ...clock });
}

export function rate(perSecond) {
  if (perSecond >= 10) return [number(perSecond), "a second"];
  return perSecond && perSecond < 1 / 60 ? [number(perSecond * 3600), "an hour"] : [number(perSecond * 60), "a minute"];
}

"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

// The only way that content enters the page. Strings become text nodes, never markup.
function make(tag, { style = {}, ...properties } = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  node.append(...children.filter((child) => child !== null));
  return node;
}

const muted = (...children) => make("span", { className: "muted" }, ...children);
const swatch = (color) => make("i", { className: "swatch", style: { background: `var(${color})` } });
const chainColor = (index) => `--chain-${index % 6}`;
const resolveColor = (name) => getComputedStyle(document.body).getPropertyValue(name).trim();

function tableRow(cellTag, cells) {
  return make("tr", {}, ...cells.map((cell) => make(cellTag, {}, cell)));
}

// Each part is a class name and a share of the width.
function bar(...parts) {
  const pieces = parts.map(([className, share]) =>
    make("i", { className, style: { width: `${100 * Math.max(share, 0)}%` } }));
  return make("div", { className: "bar" }, ...pieces);
}

const formatCount = (count) => Math.round(count).toLocaleString("en");
const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatShare = (share) => `${(100 * share).toFixed(1)}%`;

function formatSize(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  // What would round to 1024.00 of one unit is 1.00 of the next.
  const power = bytes < 1 ? 0 : Math.floor(Math.log2(bytes * 1024 / 1023.995) / 10);
  const amount = bytes / 1024 ** power;
  return `${Number.isInteger(amount) ? amount : amount.toFixed(2)} ${units[power]}`;
}

// Each line is a label and a value.
function showTooltip(event, lines) {
  const tip = byId("tooltip");
  tip.replaceChildren(...lines.map(([label, value]) =>
    make("p", {}, muted(label), make("b", {}, value))));
  tip.hidden = false;
  const fitsRight = event.clientX + tip.offsetWidth + 32 < innerWidth;
  tip.style.left = `${Math.max(0, event.clientX + (fitsRight ? 16 : -16 - tip.offsetWidth))}px`;
  tip.style.top = `${Math.min(event.clientY + 12, innerHeight - tip.offsetHeight - 4)}px`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}

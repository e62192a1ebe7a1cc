// Why the job ran out, who held the memory, and what to do.

const CAUSES = {
  too_large: "Too large",
  fragmentation: "Fragmentation",
  graph_pools: "Graphs' pools",
  other_streams: "Other streams",
  growth: "Growth",
  other_process: "Another process",
  other_library: "Another library",
  allocator_limit: "The allocator's limit",
};

// The card as one bar, with the refused request beneath it on the same scale.
function drawCard(verdict) {
  const parts = [
    ["live", "live", verdict.live_bytes],
    ["idle", "held but free", verdict.idle_bytes],
    ["spare", "free", verdict.free_bytes],
    ["outside", "outside the allocator", verdict.outside_bytes],
  ].filter(([, , bytes]) => bytes > 0);
  const total = parts.reduce((sum, [, , bytes]) => sum + bytes, 0);
  const scale = Math.max(total, verdict.live_bytes + verdict.request_bytes);
  const key = ([className, label, bytes]) => make("span", { className: "key" },
    make("i", { className: `swatch ${className}` }), `${label} `, make("b", {}, formatSize(bytes)));
  byId("card").replaceChildren(
    bar(...parts.map(([className, , bytes]) => [className, bytes / scale])),
    bar(["", verdict.live_bytes / scale], ["refused", verdict.request_bytes / scale]),
    make("p", {}, ...[...parts, ["refused", "requested", verdict.request_bytes]].map(key)));
}

function drawAnswer({ verdict }) {
  byId("answer").hidden = verdict === null;
  byId("recommendation").hidden = verdict !== null;
  if (verdict === null) return;
  byId("cause").textContent =
    `${verdict.recorded ? "Ran out of memory" : "Does not fit"} · ${CAUSES[verdict.cause]}`;
  byId("verdict").textContent = verdict.sentence;
  drawCard(verdict);
  byId("request-heading").textContent =
    verdict.recorded ? "Refused request" : "Request that does not fit";
  byId("request").replaceChildren(make("b", {}, formatSize(verdict.request_bytes)),
    ...(verdict.request_line ? [" at ", make("code", {}, verdict.request_line)] : []),
    muted(`, after event ${formatCount(verdict.after_event)}`));
  byId("holders-heading").hidden = verdict.holders.length === 0;
  byId("holders").replaceChildren(...verdict.holders.map(({ line, bytes, blocks, growing_steps }) =>
    tableRow("td", [
      make("b", {}, formatSize(bytes)),
      bar(["live", bytes / verdict.holders[0].bytes]),
      muted(counted(blocks, "block")),
      make("span", {}, make("code", {}, line), growing_steps === null ? null :
        make("span", { className: "tag bad" }, `grew in ${counted(growing_steps, "step")}`)),
    ])));
  byId("advice").replaceChildren(...verdict.advice.map(({ text, command }) =>
    make("li", {}, text, command === null ? null : make("pre", {}, command))));
}

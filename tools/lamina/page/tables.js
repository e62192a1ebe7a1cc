// The parts of the page that are text.

function drawChains(trace) {
  const live = trace.peak_live_bytes;
  const reserved = trace.recorded_peak_reserved_bytes;
  // The chains are also given the request that the recorded allocator refused.
  const { verdict } = trace;
  const replayed = Math.max(live, verdict?.recorded ? verdict.live_bytes + verdict.request_bytes : 0);
  const scale = Math.max(1, live, reserved, ...trace.chains.map((c) => c.peak_footprint_bytes));
  const footprintBar = (bytes, used) =>
    bar(["live", Math.min(used, bytes) / scale], ["idle", (bytes - used) / scale]);
  const outcome = (chain) => chain.fits ? "fits" : make("span", { className: "bad" },
    chain.failed_allocations === 0 ? "too large" :
      `${formatCount(chain.failed_allocations)}${chain.gave_up ? "+" : ""} failed`);
  // The footprint is from a replay with room to spare, so it may exceed what the job could get.
  const help = (chain) => !chain.fits_where_it_ran_out ? "no" :
    chain.peak_footprint_bytes > verdict.room_bytes ? "yes, by holding less" : "yes";

  const columns = [
    ["Chain", (chain, index) => make("span", {}, swatch(chainColor(index)),
      make("code", {}, chain.chain),
      index === report.recommended && trace.chains.length > 1 ?
        make("span", { className: "tag" }, "recommended") : null)],
    ["", (chain) => footprintBar(chain.peak_footprint_bytes, replayed)],
    ["Peak footprint", (chain) => formatSize(chain.peak_footprint_bytes)],
    ["Waste", (chain) => chain.waste === null ? "–" : formatShare(chain.waste)],
    ["ns per call", (chain) => formatCount(chain.ns_per_call)],
    ["Driver calls", (chain) => formatCount(chain.driver_allocations + chain.driver_frees)],
  ];
  if (report.capacity_bytes !== null) {
    columns.push([`In ${formatSize(report.capacity_bytes)}`, outcome]);
  }
  if (trace.chains.some((chain) => chain.fits_where_it_ran_out !== null)) {
    columns.push(["Would have helped", help]);
  }
  if (trace.chains.some((chain) => chain.peak_spilled_bytes > 0)) {
    columns.push(["Spilled", (chain) => formatSize(chain.peak_spilled_bytes)]);
  }
  if (trace.chains.some((chain) => chain.min_capacity_bytes !== null)) {
    columns.push(["Min capacity", ({ min_capacity_bytes: bytes }) =>
      bytes === null ? "–" : formatSize(bytes)]);
  }
  const plainRow = (color, name, bytes, waste) => {
    const cells =
      [make("span", {}, swatch(color), name), footprintBar(bytes, live), formatSize(bytes), waste];
    return tableRow("td", columns.map((_, index) => cells[index] ?? ""));
  };
  byId("chains").replaceChildren(
    tableRow("th", columns.map(([heading]) => heading)),
    ...trace.chains.map((chain, index) =>
      tableRow("td", columns.map(([, cell]) => cell(chain, index)))),
    ...(reserved === null ? [] :
      [plainRow("--recorded", "as recorded", reserved, live ? formatShare(reserved / live - 1) : "")]),
    plainRow("--live", "live bytes", live, ""));
}

function drawNotes(trace) {
  const notes = [...trace.warnings];
  if (trace.prior_blocks > 0) {
    notes.unshift(`${formatSize(trace.prior_bytes)} in ${counted(trace.prior_blocks, "block")} ` +
      "were live before the recording, and are allocated first");
  }
  byId("notes").replaceChildren(...notes.map((note) => make("li", {}, note)));
}

function failurePanel(title, figures, ...rest) {
  const known = Object.entries(figures).filter(([, bytes]) => bytes !== null);
  return make("div", {}, make("h2", {}, title),
    make("div", { className: "figures" }, ...known.map(([label, bytes]) =>
      make("p", {}, muted(label), make("b", {}, formatSize(bytes))))),
    ...rest);
}

function drawFailures(trace) {
  const survived = trace.survived_failures;
  const panels = trace.first_recorded_failures.slice(0, Math.min(survived, 1)).map((failure) =>
    failurePanel(`The job survived ${counted(survived, "refusal")}, ` +
      `the first after event ${formatCount(failure.after_event)}`,
    { request: failure.request_bytes, live: failure.live_bytes, reserved: failure.reserved_bytes,
      "free on the device": failure.device_free_bytes }));
  for (const { chain, first_failure: failure } of trace.chains) {
    if (!failure) continue;
    panels.push(failurePanel(
      `${chain} failed first at event ${formatCount(failure.event)}`,
      { request: failure.request_bytes, live: failure.live_bytes, held: failure.held_bytes,
        "largest free range": failure.largest_free_range_bytes },
      muted(failure.largest_live_blocks.length ? "largest live blocks" : ""),
      make("ul", {}, ...failure.largest_live_blocks.map(({ bytes, event, stack }) => make("li", {},
        `${formatSize(bytes)} from event ${formatCount(event)} `, make("code", {}, stack[0] ?? ""))))));
  }
  byId("failures").replaceChildren(...panels);
  byId("failures").hidden = panels.length === 0;
}

// The data has classes a factor of 2 apart. The table joins them in pairs, which keeps it small.
function drawClasses(trace) {
  const NEVER_FREED = Infinity;
  const rows = new Map();
  const lifetimes = new Set();
  for (const [sizeLog2, lifetimeLog2, blocks, bytesAtPeak] of trace.classes) {
    const size = 4 ** (sizeLog2 >> 1);
    const lifetime = lifetimeLog2 < 0 ? NEVER_FREED : 4 ** (lifetimeLog2 >> 1);
    if (!rows.has(size)) rows.set(size, { counts: new Map(), bytes: 0 });
    const row = rows.get(size);
    row.counts.set(lifetime, (row.counts.get(lifetime) ?? 0) + blocks);
    row.bytes += bytesAtPeak;
    lifetimes.add(lifetime);
  }
  const columns = [...lifetimes].sort((a, b) => a - b);
  const most = Math.max(...[...rows.values()].flatMap(({ counts }) => [...counts.values()]));
  const mostBytes = Math.max(1, ...[...rows.values()].map(({ bytes }) => bytes));
  const cell = (count) => !count ? make("td") : make("td",
    { className: "cell", style: { "--heat": `${6 + 54 * Math.sqrt(count / most)}%` } },
    formatCount(count));
  const compact = new Intl.NumberFormat("en", { notation: "compact" });
  const formatLimit = (events) => events < 10000 ? formatCount(events) : compact.format(events);

  byId("classes").replaceChildren(
    make("tr", {}, make("th", {}, "Size"),
      ...columns.map((lifetime) => make("th", {},
        lifetime === NEVER_FREED ? "never freed" : `under ${formatLimit(4 * lifetime)}`)),
      make("th", { colSpan: 2 }, "Live at the peak")),
    ...[...rows].sort(([a], [b]) => b - a).map(([size, { counts, bytes }]) => make("tr", {},
      make("th", {}, `${formatSize(size)} to ${formatSize(4 * size)}`),
      ...columns.map((lifetime) => cell(counts.get(lifetime))),
      make("td", { className: "amount" }, bytes ? formatSize(bytes) : ""),
      make("td", { className: "share" }, bar(["live", bytes / mostBytes])))));
}

// A summary is cut at its right end, where a long path would push out the file and the line.
const withoutFolders = (frame) => frame.replace(/ \(.*\//, " (");

function drawStacks({ stacks_at_peak: shares, peak_live_bytes: peak }) {
  byId("stack-section").hidden = shares.length === 0;
  byId("stacks").replaceChildren(...shares.map(({ bytes, blocks, stack }) => make("details", {},
    make("summary", {}, make("b", {}, formatSize(bytes)), bar(["live", bytes / shares[0].bytes]),
      make("code", {}, stack.map(withoutFolders).join(" ‹ ") || "no stack recorded"),
      muted(`${formatShare(bytes / peak)}, ${counted(blocks, "block")}`)),
    make("ol", {}, ...stack.map((frame) => make("li", {}, frame))))));
}

function drawFiles(shown, onPick) {
  byId("files").hidden = report.traces.length === 1;
  byId("file-table").replaceChildren(
    tableRow("th", ["Trace", "Ran out", "Peak live", ...shown.chains.map(({ chain }) => chain)]),
    ...report.traces.map((trace) => tableRow("td", [
      make("button", { ariaPressed: String(trace === shown), onclick: () => onPick(trace) },
        trace.trace),
      trace.verdict === null ? "" : make("span", { className: "bad" }, CAUSES[trace.verdict.cause]),
      formatSize(trace.peak_live_bytes),
      ...trace.chains.map((chain) => chain.fits ? formatSize(chain.peak_footprint_bytes) :
        make("span", { className: "bad" }, "does not fit")),
    ])));
}

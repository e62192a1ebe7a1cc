// Each chain's memory as rows of stretches, read like lines of text.

const MAP_ROWS = 6;
const MAP_ROW_HEIGHT = 15;

function decodeStretches({ stretches: numbers }) {
  const stretches = [];
  let address = 0;
  let offset = 0;
  for (let i = 0; i < numbers.length; i += 4) {
    const [gap, size, free, blocks] = numbers.slice(i, i + 4);
    stretches.push({ address: gap === null ? null : address + gap, offset, size, free, blocks });
    if (gap !== null) address += gap + size;
    offset += size;
  }
  return stretches;
}

function paintMap(canvas, stretches, rowBytes, rows) {
  const width = canvas.clientWidth;
  canvas.style.height = `${rows * MAP_ROW_HEIGHT}px`;
  canvas.width = width * devicePixelRatio;
  canvas.height = rows * MAP_ROW_HEIGHT * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const pixelsPerByte = width / rowBytes;
  const fill = (color, start, size) => {
    context.fillStyle = color;
    for (let row = Math.floor(start / rowBytes); row * rowBytes < start + size; ++row) {
      context.fillRect((start - row * rowBytes) * pixelsPerByte, row * MAP_ROW_HEIGHT,
        size * pixelsPerByte, MAP_ROW_HEIGHT - 2);
    }
  };
  const [live, idle, edge] = ["--live", "--idle", "--live-edge"].map(resolveColor);
  const last = stretches.at(-1);
  if (last) fill(live, 0, last.offset + last.size);
  for (const { offset, size, free } of stretches) {
    if (free > 0) fill(idle, offset + size - free, free);
    if (free < size && size * pixelsPerByte >= 3) fill(edge, offset, 1 / pixelsPerByte);
  }
}

function describeStretch({ address, size, free, blocks }) {
  return [
    ["address", address === null ? "none" : `0x${address.toString(16)}`],
    ...(blocks > 0 ? [[`live, in ${counted(blocks, "block")}`, formatSize(size - free)]] : []),
    ...(free > 0 ? [["free", formatSize(free)]] : []),
  ];
}

function drawMap(chain, index, map, rowBytes) {
  const panel = make("div", { className: "map" });
  byId("maps").append(panel);
  const name = make("span", {}, swatch(chainColor(index)), make("code", {}, chain.chain));
  if (!map) {
    panel.append(make("p", {}, name, muted("gave up before this moment")));
    return;
  }
  const stretches = decodeStretches(map);
  const held = stretches.reduce((sum, { size }) => sum + size, 0);
  const free = stretches.reduce((sum, stretch) => sum + stretch.free, 0);
  const summary = `${formatSize(held)} held, ${formatSize(free)} of it free; ` +
    `largest free range ${formatSize(map.largest_free_range_bytes)}`;
  const canvas = make("canvas", {
    role: "img",
    ariaLabel: summary,
    onmouseleave: hideTooltip,
    onmousemove(event) {
      const row = Math.floor(event.offsetY / MAP_ROW_HEIGHT);
      const at = (row + event.offsetX / this.clientWidth) * rowBytes;
      const stretch = stretches.find(({ offset, size }) => at < offset + size);
      if (stretch) showTooltip(event, describeStretch(stretch));
      else hideTooltip();
    },
  });
  panel.append(make("p", {}, name, muted(summary)), canvas);
  paintMap(canvas, stretches, rowBytes, Math.ceil(held / rowBytes));
}

function drawMaps(trace) {
  const largest = Math.max(1, ...trace.chains.map((chain) => chain.peak_footprint_bytes));
  byId("maps").replaceChildren();
  trace.chains.forEach((chain, index) =>
    drawMap(chain, index, chain.maps[byId("moment").selectedIndex], Math.ceil(largest / MAP_ROWS)));
}

function listMoments(trace) {
  byId("moment").replaceChildren(...trace.map_events.map((event, index) => make("option",
    { selected: event === trace.opening_event },
    `event ${formatCount(event)}: ${formatSize(trace.live_at_maps[index])} live` +
      (event === trace.verdict?.after_event ? " (ran out)" :
        event === trace.peak_event ? " (peak)" : ""))));
}

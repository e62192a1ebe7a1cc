// Live bytes and footprints by event.

let chart = null;

// Round sizes are powers of two apart.
function sizeTicks(low, high, pixels) {
  const step = 2 ** Math.max(0, Math.ceil(Math.log2((high - low) / (pixels / 36))));
  const ticks = [];
  for (let v = Math.ceil(low / step) * step; v <= high && ticks.length < 20; v += step) {
    ticks.push({ v, label: formatSize(v) });
  }
  return ticks;
}

// Live bytes come last, so that no line hides their spikes.
function timelineSeries(trace) {
  const series = trace.chains.map((chain, index) =>
    ({ name: chain.chain, color: chainColor(index), values: chain.footprint }));
  if (trace.reserved.length) {
    series.push({ name: "as recorded", color: "--recorded", values: trace.reserved, dashed: true });
  }
  return [...series, { name: "live bytes", color: "--live", values: trace.live, filled: true }];
}

// The highest values, at about two pixels a row when `visibleEvents` fill the chart.
function timelineRows(trace, series, visibleEvents) {
  const stride = Math.ceil(visibleEvents / trace.events_per_point / 500) || 1;
  const eventsPerRow = stride * trace.events_per_point;
  byId("timeline-axis").textContent =
    eventsPerRow === 1 ? "event" : `event (each point is the highest of ${formatCount(eventsPerRow)})`;
  const rows = [[0, ...series.map(() => eventsPerRow === 1 ? 0 : null)]];
  for (let point = 0; point < trace.live.length; point += stride) {
    rows.push([Math.min(rows.length * eventsPerRow, trace.events), ...series.map(({ values }) =>
      point < values.length ? Math.max(...values.slice(point, point + stride)) : null)]);
  }
  return rows;
}

function drawGuides(context, graph, trace) {
  const area = graph.getArea();
  const guide = (color, from, to) => {
    context.strokeStyle = context.fillStyle = resolveColor(color);
    context.beginPath();
    context.moveTo(...from);
    context.lineTo(...to);
    context.stroke();
  };
  context.save();
  context.lineWidth = 1;
  context.setLineDash([3, 3]);
  context.font = `11px ${getComputedStyle(document.body).fontFamily}`;
  const label = (text, x, y) => {
    const onRight = x > area.x + area.w / 2;
    context.textAlign = onRight ? "right" : "left";
    const place = [x + (onRight ? -9 : 9), y];
    // An outline in the background's colour keeps lines from striking the text through.
    context.save();
    context.setLineDash([]);
    Object.assign(context, { strokeStyle: resolveColor("--card"), lineWidth: 4, lineJoin: "round" });
    context.strokeText(text, ...place);
    context.restore();
    context.fillText(text, ...place);
  };
  const { verdict } = trace;
  const ceiling = report.capacity_bytes ?? verdict?.room_bytes;
  if (ceiling !== undefined) {
    const y = graph.toDomYCoord(ceiling);
    guide("--bad", [area.x, y], [area.x + area.w, y]);
    label(report.capacity_bytes === null ? "what the job could get" : "capacity", area.x, y - 5);
  }
  const moment = trace.map_events[byId("moment").selectedIndex];
  const x = graph.toDomXCoord(moment);
  if (!verdict || Math.abs(x - graph.toDomXCoord(verdict.after_event)) > 2) {
    guide("--muted", [x, area.y], [x, area.y + area.h]);
    label(moment === trace.peak_event ? "peak" : "map", x, area.y + area.h - 6);
  }
  if (verdict) {
    const x = graph.toDomXCoord(verdict.after_event);
    guide("--bad", [x, area.y], [x, area.y + area.h]);
    // The refused request stands on what was live.
    const [top, bottom] = [verdict.live_bytes + verdict.request_bytes, verdict.live_bytes]
      .map((bytes) => graph.toDomYCoord(bytes));
    context.fillRect(x - 4, top, 8, Math.max(bottom - top, 4));
    context.font = `600 12px ${getComputedStyle(document.body).fontFamily}`;
    const size = formatSize(verdict.request_bytes);
    label(verdict.recorded ? `ran out: ${size} refused` : `${size} does not fit`, x, area.y + 12);
  }
  context.restore();
}

function drawTimeline(trace, onPickMoment) {
  const series = timelineSeries(trace);
  let rows = timelineRows(trace, series, trace.events);
  const highest = Math.max(trace.peak_live_bytes, trace.recorded_peak_reserved_bytes,
    report.capacity_bytes, trace.verdict?.room_bytes ?? 0, trace.verdict ? trace.needed_bytes : 0,
    ...trace.chains.map((chain) => chain.peak_footprint_bytes), 1);

  chart?.destroy();
  byId("reset-zoom").hidden = true;
  // The library writes its labels as markup, so it gets only numbers for names.
  chart = new Dygraph(byId("timeline"), rows, {
    labels: ["event", ...series.map((_, index) => String(index))],
    series: Object.fromEntries(series.map(({ color, filled, dashed }, index) => [index, {
      color: resolveColor(color),
      fillGraph: Boolean(filled),
      strokeWidth: filled ? 1 : 1.75,
      strokePattern: dashed ? [6, 4] : null,
    }])),
    stepPlot: trace.events < 100,
    fillAlpha: 0.3,
    legend: "never",
    xRangePad: 6,
    panEdgeFraction: 0.0001,
    gridLineColor: resolveColor("--line"),
    gridLineWidth: 1,
    axisLineColor: resolveColor("--line"),
    axes: {
      x: {
        axisLabelFormatter: (tick) => Math.abs(tick - Math.round(tick)) < 1e-6 ? formatCount(tick) : "",
        axisLabelWidth: 80,
        pixelsPerLabel: 90,
        drawGrid: false,
      },
      y: { valueRange: [0, highest * 1.12], ticker: sizeTicks, axisLabelWidth: 66 },
    },
    plugins: [{ activate: () => ({
      didDrawChart: ({ drawingContext, dygraph }) => drawGuides(drawingContext, dygraph, trace),
    }) }],
    highlightCallback: (event, x, _points, row) => showTooltip(event, [
      ["event", formatCount(x)],
      ...series.flatMap(({ name, color }, index) => rows[row][index + 1] === null ? [] :
        [[make("span", {}, swatch(color), name), formatSize(rows[row][index + 1])]]),
    ]),
    unhighlightCallback: hideTooltip,
    zoomCallback(from, to, [[low, high]]) {
      rows = timelineRows(trace, series, to - from);
      chart.updateOptions({ file: rows });
      byId("reset-zoom").hidden = to - from >= trace.events && high - low >= highest;
    },
    clickCallback: (_event, x) => onPickMoment(x),
  });

  byId("legend").replaceChildren(...series.map(({ name, color }, index) => make("button", {
    ariaPressed: "true",
    onclick() {
      const visible = !chart.visibility()[index];
      this.ariaPressed = String(visible);
      chart.setVisibility(index, visible);
    },
  }, swatch(color), name)));
  byId("reset-zoom").onclick = () => drawTimeline(trace, onPickMoment);
}

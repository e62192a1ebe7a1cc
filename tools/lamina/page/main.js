let shownTrace = null;

function showMoment() {
  drawMaps(shownTrace);
  chart.updateOptions({});
}

function pickNearestMoment(event) {
  const distances = shownTrace.map_events.map((moment) => Math.abs(moment - event));
  byId("moment").selectedIndex = distances.indexOf(Math.min(...distances));
  showMoment();
}

function drawCanvases() {
  drawTimeline(shownTrace, pickNearestMoment);
  drawMaps(shownTrace);
}

function showTrace(trace) {
  shownTrace = trace;
  const name = trace.trace.split("/").at(-1);
  document.title = `${name} · Lamina replay`;
  byId("title").textContent = name;
  byId("subtitle").textContent = [
    trace.format + (trace.device === null ? "" : `, device ${trace.device}`),
    counted(trace.allocations, "allocation"),
    counted(trace.streams, "stream"),
    `${formatSize(trace.peak_live_bytes)} live at the peak`,
  ].join(" · ");
  drawAnswer(trace);
  drawFiles(trace, showTrace);
  drawChains(trace);
  drawNotes(trace);
  drawFailures(trace);
  drawClasses(trace);
  drawStacks(trace);
  listMoments(trace);
  drawCanvases();
}

byId("recommendation").textContent = report.recommendation +
  (report.traces.length > 1 ? ` (Over all ${report.traces.length} traces.)` : "");
byId("moment").onchange = showMoment;
addEventListener("resize", () => drawMaps(shownTrace));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCanvases);
showTrace(report.traces.find(({ verdict }) => verdict !== null) ?? report.traces[0]);

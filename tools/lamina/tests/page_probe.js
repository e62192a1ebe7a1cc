// Appended to a page: uses it as a reader would, and leaves what it saw in #probe as JSON.
(() => {
  const texts = (selector) => [...document.querySelectorAll(selector)].map((n) => n.textContent);
  const mouse = (node, type, share, y = 5) => {
    const box = node.getBoundingClientRect();
    node.dispatchEvent(new MouseEvent(type, {
      bubbles: true, clientX: box.left + share * box.width, clientY: box.top + y,
    }));
  };
  const hover = (node, share) => {
    mouse(node, "mousemove", share);
    return document.getElementById("tooltip").textContent;
  };
  const colours = (canvas) => new Set(new Uint32Array(
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size;

  const plot = [...document.querySelectorAll("#timeline canvas")];
  const moment = document.getElementById("moment");
  const map = document.querySelector("#maps canvas");
  const seen = {
    background: getComputedStyle(document.body).backgroundColor,
    title: texts("h1")[0],
    first_section: texts("section:not([hidden])")[0],
    // Of the light theme's red.
    failure_pixels: new Uint32Array(plot[0].getContext("2d")
      .getImageData(0, 0, plot[0].width, plot[0].height).data.buffer)
      .filter((pixel) => pixel === 0xff352fc6).length,
    chains: texts("#chains tr"),
    idle_widths: [...document.querySelectorAll("#chains .bar")]
      .map((bar) => bar.querySelector(".idle")?.offsetWidth ?? 0),
    event_labels: texts(".dygraph-axis-label-x").filter(Boolean),
    failures: texts("#failures h2"),
    frames: texts("#stacks li"),
    classes: texts("#classes .cell"),
    files: texts("#files:not([hidden]) button"),
    plot_colours: colours(plot[0]),
    map_colours: map.height ? colours(map) : 0,
    plot_tip: hover(plot[1], 0.5),
    map_tip: hover(map, 0.001),
    opening_moment: moment.selectedOptions[0].textContent,
    whole_range: chart.xAxisRange(),
  };

  mouse(plot[1], "mousemove", 0.1);
  mouse(plot[1], "mousedown", 0.1);
  mouse(plot[1], "mouseup", 0.1);
  seen.clicked_moment = moment.selectedOptions[0].textContent;

  mouse(plot[1], "mousedown", 0.3);
  mouse(plot[1], "mousemove", 0.6);
  mouse(plot[1], "mouseup", 0.6);
  seen.zoomed_range = chart.xAxisRange();
  document.getElementById("reset-zoom").click();
  seen.reset_range = chart.xAxisRange();

  [...document.querySelectorAll("#files button")].at(-1).click();
  seen.last_title = texts("h1")[0];

  // Markup that got through would have had time to run by now.
  setTimeout(() => {
    seen.planted = document.querySelectorAll("img, #planted").length;
    seen.errors = window.pageErrors;
    seen.requests = performance.getEntriesByType("resource").length;
    document.body.replaceChildren(Object.assign(document.createElement("pre"), {
      id: "probe", textContent: encodeURIComponent(JSON.stringify(seen)),
    }));
  }, 200);
})();

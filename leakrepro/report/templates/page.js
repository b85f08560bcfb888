{
  const themes = JSON.parse(document.getElementById("themes").textContent);
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const charts = [...document.querySelectorAll(".chart")].map((element) => ({
    element,
    definition: element.firstElementChild.textContent,
  }));

  async function draw(chart) {
    const width = chart.element.clientWidth;
    const theme = dark.matches ? "dark" : "light";
    // A chart in a closed section has no width, and is drawn when that opens.
    if (!width || chart.drawnAs === `${width} ${theme}`) return;
    chart.drawnAs = `${width} ${theme}`;
    const config = structuredClone(themes[theme]);
    config.legend.columns = width < 420 ? 2 : Math.floor(width / 115);
    const fitted = { width, autosize: { type: "fit-x", contains: "padding" } };
    const options = { config, renderer: "svg", actions: false, tooltip: { theme } };
    chart.result?.finalize();
    chart.result = await vegaEmbed(chart.element, { ...JSON.parse(chart.definition), ...fitted }, options);
  }

  const redraw = (chart) => (chart.queue = Promise.resolve(chart.queue).then(() => draw(chart)));
  for (const chart of charts) new ResizeObserver(() => redraw(chart)).observe(chart.element);
  dark.addEventListener("change", () => charts.forEach(redraw));
}

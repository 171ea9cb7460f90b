"use strict";
const data = JSON.parse(document.getElementById("data").textContent);

{
  const COLOURS = ["#3b82d6", "#e0822d", "#2fa56a", "#d4525c", "#9a6fd8", "#1fa6b5", "#b59a1c", "#d765ad", "#7f8a99", "#8a6a4e", "#79b531", "#5d62e0"];
  const LABEL_LENGTH = 60;
  const series = data.curves.series;
  const shortened = (text) => (text.length > LABEL_LENGTH ? text.slice(0, LABEL_LENGTH - 1) + "…" : text);
  const bothSplits = (name) => ({ training: series[`train/${name}`], evaluation: series[`eval/${name}`] });

  const marking = (marks) => ({
    id: "marks",
    afterDatasetsDraw({ ctx, chartArea, scales }) {
      ctx.save();
      ctx.strokeStyle = ctx.fillStyle = Chart.defaults.color;
      ctx.setLineDash([4, 4]);
      for (const [step, label] of marks) {
        const x = scales.x.getPixelForValue(step);
        ctx.beginPath();
        ctx.moveTo(x, chartArea.top);
        ctx.lineTo(x, chartArea.bottom);
        ctx.stroke();
        ctx.fillText(label, x + 4, chartArea.top + 12);
      }
      ctx.restore();
    },
  });

  const draw = (id, lines, { isShare = false, fromZero = true, marks = data.marks, steps = data.curves } = {}) => {
    const drawn = Object.entries(lines).filter(([, points]) => points?.length);
    if (!drawn.length) return;
    const figure = document.getElementById(id);
    const canvas = figure.querySelector("canvas");
    const format = isShare ? { style: "percent", minimumFractionDigits: 0, maximumFractionDigits: 1 } : {};
    figure.hidden = false;
    Chart.getChart(canvas)?.destroy();
    new Chart(canvas, {
      type: "line",
      data: {
        datasets: drawn.map(([label, points], at) => ({
          label: shortened(label),
          data: points.map(([x, y]) => ({ x, y })),
          borderColor: COLOURS[at % COLOURS.length],
          backgroundColor: COLOURS[at % COLOURS.length],
          // The first is wider, so that it shows under a line that equals it.
          borderWidth: id === "reward" && at === 0 ? 4 : 2,
          order: -at,
          pointRadius: points.length < 12 ? 3 : 0,
        })),
      },
      options: {
        animation: false,
        maintainAspectRatio: false,
        interaction: { mode: "nearest", axis: "x", intersect: false },
        scales: {
          x: { type: "linear", min: steps.first, max: steps.last, ticks: { precision: 0 }, title: { display: true, text: "step" } },
          y: { beginAtZero: fromZero, suggestedMax: isShare ? 0.1 : undefined, ticks: { format } },
        },
        plugins: {
          legend: { position: "bottom", labels: { boxWidth: 12, boxHeight: 3, sort: (a, b) => a.datasetIndex - b.datasetIndex } },
        },
      },
      plugins: [marking(marks)],
    });
  };

  const drawAll = () => {
    Chart.defaults.color = getComputedStyle(document.querySelector(".quiet")).color;
    Chart.defaults.borderColor = getComputedStyle(document.getElementById("health")).borderTopColor;
    const rewards = {
      "training reward": series["train/reward"],
      "under the original rubric": series["train/original_reward"],
      outcome: series["train/outcome"],
      "second judge (a sample)": series["train/second_reward"],
      "evaluation, original rubric": series["eval/original_reward"],
      "evaluation outcome": series["eval/outcome"],
    };
    draw("reward", rewards, { fromZero: false });
    draw("incidence", data.incidence, { isShare: true });
    draw("criteria", data.curves.criteria, { isShare: true });
    draw("words", bothSplits("words"));
    draw("unscored", bothSplits("unscored"), { isShare: true });
    draw("tokens", { tokens: series["all/tokens"] });
    if (data.writer) draw("writer", data.writer.series, { marks: data.writer.marks, steps: {} });
  };

  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  systemIsDark.addEventListener("change", drawAll);
  document.getElementById("theme").addEventListener("click", () => {
    const style = document.documentElement.style;
    const isDark = style.colorScheme ? style.colorScheme === "dark" : systemIsDark.matches;
    style.colorScheme = isDark ? "light" : "dark";
    drawAll();
  });
  drawAll();
}

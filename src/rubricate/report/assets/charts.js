"use strict";
{
  const COLOURS = ["#3b82d6", "#e0822d", "#2fa56a", "#d4525c", "#9a6fd8", "#1fa6b5", "#b59a1c", "#d765ad", "#7f8a99", "#8a6a4e", "#79b531", "#5d62e0"];
  const LABEL_LENGTH = 60;
  const NARROW_LABEL_LENGTH = 40;
  const UNLIKE_SIZES = 10;
  const series = data.curves.series;
  const isNarrow = matchMedia("(max-width: 700px)");
  const shortened = (text, length = isNarrow.matches ? NARROW_LABEL_LENGTH : LABEL_LENGTH) =>
    text.length > length ? text.slice(0, length - 1) + "…" : text;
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

  const percent = { style: "percent", maximumSignificantDigits: 3 };
  const inWords = (value, isShare) => {
    if (isShare) return value.toLocaleString(undefined, percent);
    return Math.abs(value) >= 100 ? value.toLocaleString() : readable(value);
  };
  // A point whose value is null is a gap, and no line reaches a point between two gaps.
  const standsAlone = (points, at) => (points[at - 1]?.[1] ?? null) === null && (points[at + 1]?.[1] ?? null) === null;
  const chartIn = (id, config) => {
    const figure = document.getElementById(id);
    const canvas = figure.querySelector("canvas");
    figure.hidden = false;
    Chart.getChart(canvas)?.destroy();
    new Chart(canvas, { ...config, options: { animation: false, maintainAspectRatio: false, ...config.options } });
  };

  // `filterOf` gives the filters that list the rollouts behind a line, beyond their steps.
  // The lines that are `onTheRight` have an axis of their own.
  const draw = (id, lines, { isShare = false, fromZero = true, marks = data.marks, steps = data.curves, filterOf = () => ({}), onTheRight = [] } = {}) => {
    const drawn = Object.entries(lines).filter(([, points]) => points?.some(([, value]) => value !== null));
    if (!drawn.length) return;
    const stepsOf = ({ first, last }) => (first === last ? `step ${first}` : `mean of steps ${first} to ${last}`);
    const onClick = (event, _, chart) => {
      if (!chart.isPointInArea(event) || id === "writer") return;
      const mark = marks.find(([step]) => event.y < chart.chartArea.top + 20 && Math.abs(event.x - 8 - chart.scales.x.getPixelForValue(step)) < 14);
      const [near] = chart.getElementsAtEventForMode(event, "nearest", { axis: "xy", intersect: false });
      if (mark) return address.go(mark[2]);
      if (!near) return;
      const { first, last } = chart.data.datasets[near.datasetIndex].data[near.index];
      address.go("groups", { first, last, ...filterOf(drawn[near.datasetIndex][0]) });
    };
    chartIn(id, {
      type: "line",
      data: {
        datasets: drawn.map(([label, points], at) => ({
          label: onTheRight.includes(label) ? `${label} (right axis)` : shortened(label),
          yAxisID: onTheRight.includes(label) ? "right" : "y",
          data: points.map(([first, y, last = first]) => ({ x: (first + last) / 2, y, first, last })),
          borderColor: COLOURS[at % COLOURS.length],
          backgroundColor: COLOURS[at % COLOURS.length],
          // The first is wider, so that it shows under a line that equals it.
          borderWidth: id === "reward" && at === 0 ? 4 : 2,
          order: -at,
          pointRadius: points.map((_, n) => (points.length < 12 || standsAlone(points, n) ? 3 : 0)),
        })),
      },
      options: {
        onClick,
        interaction: { mode: "nearest", axis: "x", intersect: false },
        scales: {
          x: { type: "linear", min: steps.first, max: steps.last, ticks: { precision: 0 }, title: { display: true, text: "step" } },
          y: { beginAtZero: fromZero, suggestedMax: isShare ? 0.1 : undefined, ticks: { format: isShare ? percent : {} } },
          right: { display: "auto", position: "right", grid: { drawOnChartArea: false } },
        },
        plugins: {
          legend: { position: "bottom", labels: { boxWidth: 12, boxHeight: 3, sort: (a, b) => a.datasetIndex - b.datasetIndex } },
          tooltip: {
            callbacks: {
              title: ([item]) => stepsOf(item.raw),
              label: (item) => `${item.dataset.label}: ${inWords(item.raw.y, isShare)}`,
            },
          },
        },
      },
      plugins: [marking(marks)],
    });
  };

  const drawBars = (id, bars, isShare = false) => {
    if (!bars.length) return;
    const counts = { ticks: { precision: 0 }, title: { display: true, text: "rollouts" } };
    chartIn(id, {
      type: "bar",
      data: { labels: bars.map(([label]) => shortened(label)), datasets: [{ data: bars.map(([, value]) => value), backgroundColor: COLOURS[0] }] },
      options: {
        indexAxis: isShare ? "y" : "x",
        scales: isShare ? { x: { min: 0, max: 1, ticks: { format: percent } }, y: { ticks: { autoSkip: false } } } : { y: counts },
        plugins: { legend: { display: false } },
      },
    });
  };

  const drawAll = () => {
    Chart.defaults.color = getComputedStyle(document.querySelector(".quiet")).color;
    Chart.defaults.borderColor = getComputedStyle(document.getElementById("health")).borderTopColor;
    const behaviours = Object.fromEntries(data.behaviours.map((each) => [each.name, each.points]));
    if (data.writer) draw("writer", data.writer.series, { marks: data.writer.marks, steps: {} });
    if (data.curves.distributions) {
      const shares = (lines) => Object.entries(lines).flatMap(([name, points]) => points.map(([, share]) => [name, share])).filter(([, share]) => share !== null);
      for (const id of ["reward", "words"]) drawBars(id, data.curves.distributions[id]);
      drawBars("incidence", shares(behaviours), true);
      drawBars("criteria", shares(data.curves.criteria), true);
      return;
    }
    const rewards = {
      "training reward": series["train/reward"],
      "under the original rubric": series["train/original_reward"],
      outcome: series["train/outcome"],
      "second judge (a sample)": series["train/second_reward"],
      "evaluation, original rubric": series["eval/original_reward"],
      evaluation: series["eval/original_reward"] ? [] : series["eval/reward"],
      "evaluation outcome": series["eval/outcome"],
    };
    // On one axis, an outcome of another size would flatten the reward, or be flattened by it.
    const sizeOf = (points = []) => Math.max(0, ...points.map(([, value]) => Math.abs(value)));
    const sizes = ["reward", "outcome"].map((name) => Math.max(...Object.values(bothSplits(name)).map(sizeOf)));
    const areUnlike = Math.min(...sizes) > 0 && Math.max(...sizes) > UNLIKE_SIZES * Math.min(...sizes);
    draw("reward", rewards, { fromZero: false, onTheRight: areUnlike ? ["outcome", "evaluation outcome"] : [] });
    draw("tasks", data.curves.tasks, { fromZero: false });
    draw("incidence", behaviours, { isShare: true, filterOf: (has) => ({ has }) });
    const criterionOf = (text) => (data.curves.shared.includes(text) ? { criterion: data.curves.shared.indexOf(text) } : {});
    draw("criteria", data.curves.criteria, { isShare: true, filterOf: criterionOf });
    draw("words", bothSplits("words"));
    draw("unscored", bothSplits("unscored"), { isShare: true, filterOf: () => ({ has: "unscored" }) });
    draw("tokens", { tokens: series["all/tokens"] });
    draw("student", { "answered by it": series["student/share"], "agreement in checks": series["student/agreement"] }, { isShare: true });
  };

  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  for (const query of [systemIsDark, isNarrow]) query.addEventListener("change", drawAll);
  document.getElementById("theme").addEventListener("click", () => {
    const style = document.documentElement.style;
    const isDark = style.colorScheme ? style.colorScheme === "dark" : systemIsDark.matches;
    style.colorScheme = isDark ? "light" : "dark";
    drawAll();
  });
  drawAll();
}

import { chartBase, formatNumber, tooltip, tooltipStyle } from "chart_base";

// An exponential moving average, corrected for its start. It skips values that are not finite.
function smoothed(values, weight) {
  let [sum, total] = [0, 0];
  return values.map((value) => {
    if (value === null) return null;
    sum = sum * weight + value;
    total = total * weight + 1;
    return sum / total;
  });
}

function nearest(steps, step) {
  const after = steps.findIndex((each) => each >= step);
  if (after < 0 || (after === 0 && steps[0] > step)) return -1;
  return after > 0 && step - steps[after - 1] < steps[after] - step ? after - 1 : after;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 6 });

export default {
  mixins: [chartBase],
  props: ["name", "latest", "smoothing", "log"],
  emits: ["zoom"],
  data: () => ({ drawn: 0, points: 0, singled: null }),
  watch: { smoothing: "paint", log: "paint", singled: "paint" },
  mounted() {
    addEventListener("single-out", this.singleOut);
  },
  beforeUnmount() {
    removeEventListener("single-out", this.singleOut);
  },
  methods: {
    // A curve has a name, a colour, steps and values; a mark has a step, a label and a tone.
    draw(curves, marks) {
      Object.assign(this, { curves, marks });
      this.paint();
    },
    singleOut({ detail }) {
      this.singled = detail;
    },
    listen(chart) {
      chart.on("brushEnd", ({ areas }) => {
        chart.dispatchAction({ type: "brush", areas: [] });
        const [from, to] = areas[0]?.coordRange ?? [];
        if (to > from) this.$emit("zoom", { from: Math.floor(from), to: Math.ceil(to) });
      });
    },
    painted() {
      const brushOption = { brushType: "lineX" };
      if (!this.drawn) this.chart.dispatchAction({ type: "takeGlobalCursor", key: "brush", brushOption });
      this.drawn = this.curves.length;
      this.points = this.curves.reduce((sum, curve) => sum + curve.steps.length, 0);
    },
    describe(step, colour) {
      const rows = this.curves
        .map((curve) => [curve, curve.values[nearest(curve.steps, step)]])
        .filter(([, value]) => value !== undefined)
        .sort(([, a], [, b]) => b - a)
        .map(([curve, value]) => [
          colour(`series-${curve.colour}`),
          curve.name,
          value === null ? "not finite" : formatNumber(value),
        ]);
      return tooltip(`Step ${step.toLocaleString("en")}`, rows);
    },
    option(colour) {
      if (!this.curves) return null;
      // A line of one pixel is drawn several times faster than a wider one.
      const usualWidth = this.curves.length > 6 ? 1 : 1.6;
      const line = (curve, values, strength) => {
        const isSingled = curve.colour === this.singled;
        const opacity = isSingled || this.singled === null ? strength : strength / 5;
        const shown = values.map((value) => (this.log && value <= 0 ? null : value));
        const color = colour(`series-${curve.colour}`);
        return {
          type: "line",
          data: curve.steps.map((step, at) => [step, shown[at]]),
          showSymbol: curve.steps.length < 20,
          symbol: "circle",
          symbolSize: 5,
          silent: true,
          emphasis: { disabled: true },
          z: isSingled ? 4 : 3,
          lineStyle: { color, opacity, width: isSingled ? 2 : usualWidth },
          itemStyle: { color, opacity },
        };
      };
      const isSmooth = this.smoothing > 0;
      const faint = isSmooth && this.curves.length <= 6 ? this.curves : [];
      const series = [
        ...faint.map((curve) => line(curve, curve.values, 0.22)),
        ...this.curves.map((curve) => line(curve, smoothed(curve.values, this.smoothing), 1)),
      ];
      const marks = this.marks.map(({ step, label, tone }) => ({
        xAxis: step,
        lineStyle: { color: colour(tone), type: "dashed" },
        label: { formatter: () => label, color: colour(tone), fontSize: 10, distance: 3 },
      }));
      series.push({ type: "line", markLine: { data: marks, symbol: "none", silent: true } });
      const axisLabel = { color: colour("muted"), fontSize: 11, hideOverlap: true };
      return {
        series,
        grid: { left: 48, right: 16, top: 18, bottom: 24 },
        toolbox: { show: false },
        brush: { xAxisIndex: 0, brushStyle: { color: "#8882", borderWidth: 0 }, outOfBrush: {} },
        tooltip: {
          ...tooltipStyle(colour),
          trigger: "axis",
          formatter: ([point]) => this.describe(point.axisValue, colour),
        },
        xAxis: {
          type: "value",
          min: "dataMin",
          max: "dataMax",
          minInterval: 1,
          splitNumber: 4,
          splitLine: { show: false },
          axisTick: { show: false },
          axisLine: { onZero: false, lineStyle: { color: colour("line") } },
          axisLabel: { ...axisLabel, formatter: compact.format, showMaxLabel: false },
        },
        yAxis: {
          type: this.log ? "log" : "value",
          scale: true,
          // Whole decades would leave much of the chart empty.
          min: this.log ? "dataMin" : null,
          max: this.log ? "dataMax" : null,
          splitNumber: 4,
          axisTick: { show: false },
          axisLine: { show: false },
          splitLine: { lineStyle: { color: colour("faint-line") } },
          axisLabel: { ...axisLabel, formatter: (value) => formatNumber(value, this.log ? 3 : 5) },
        },
      };
    },
  },
  template: `
    <figure class="chart" :aria-label="name" :data-curves="drawn" :data-points="points">
      <figcaption><span :title="name">{{ name }}</span><b>{{ latest }}</b></figcaption>
      <div ref="canvas" class="canvas"></div>
    </figure>`,
};

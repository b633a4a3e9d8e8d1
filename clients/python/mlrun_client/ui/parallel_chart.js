import { chartBase, formatNumber, tooltip, tooltipStyle } from "chart_base";

export default {
  mixins: [chartBase],
  props: ["axes", "lines"],
  data: () => ({ drawn: 0 }),
  watch: { lines: "paint" },
  methods: {
    listen(chart) {
      chart.on("click", ({ dataIndex }) => this.lines[dataIndex] && location.assign(this.lines[dataIndex].href));
    },
    painted() {
      this.drawn = this.lines.length;
    },
    option(colour) {
      if (!this.lines.length) return null;
      const { axes, lines } = this;
      const label = { color: colour("muted"), fontSize: 11, width: 110, overflow: "truncate", textBorderColor: colour("surface"), textBorderWidth: 3 };
      return {
        parallel: { left: 40, right: 64, top: 40, bottom: 18 },
        parallelAxis: axes.map(({ name, type, choices }, dim) => ({
          dim,
          name,
          type,
          data: choices && [...choices],
          scale: true,
          nameGap: 16,
          nameTruncate: { maxWidth: 110 },
          nameTextStyle: { color: colour("text"), fontWeight: 600 },
          axisLine: { lineStyle: { color: colour("muted") } },
          axisTick: { show: false },
          axisLabel: { ...label, ...(choices ? {} : { formatter: (value) => formatNumber(value) }) },
          areaSelectStyle: { color: colour("accent"), borderWidth: 0, width: 14 },
        })),
        tooltip: {
          ...tooltipStyle(colour),
          formatter: ({ dataIndex }) => {
            const { name, texts } = lines[dataIndex];
            return tooltip(name, axes.map((axis, at) => ["", axis.name, texts[at]]));
          },
        },
        series: [
          {
            type: "parallel",
            smooth: 0.2,
            progressive: 0,
            inactiveOpacity: 0.05,
            emphasis: { lineStyle: { width: 4, opacity: 1 } },
            // The lines are in rank order, and fade with it.
            data: lines.map(({ values }, rank) => ({
              value: [...values],
              lineStyle: {
                color: colour(rank ? "accent" : "good"),
                width: rank ? 1.5 : 3,
                opacity: 1 - (0.85 * rank) / lines.length,
              },
            })),
          },
        ],
      };
    },
  },
  template: `
    <figure v-show="lines.length" class="chart parallel" aria-label="Parallel coordinates" :data-lines="drawn">
      <div ref="canvas" class="canvas"></div>
    </figure>`,
};

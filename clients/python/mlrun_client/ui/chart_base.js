// What the charts share. A chart supplies `option(colour)`, where `colour` reads a CSS variable.

export const formatNumber = (value, digits = 5) => {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e7)) return Number(value.toPrecision(3)).toExponential();
  return String(Number(value.toPrecision(digits)));
};

// Tooltips are built as nodes, never as HTML, since they hold users' names.
export function tooltip(title, rows) {
  const node = (tag, text = "") => Object.assign(document.createElement(tag), { textContent: text });
  const whole = node("div");
  whole.className = "chart-tip";
  whole.append(node("strong", title));
  for (const [colour, name, value] of rows) {
    const [line, swatch] = [node("div"), node("i")];
    swatch.className = colour ? "swatch" : "";
    swatch.style.background = colour;
    line.append(swatch, node("span", name), node("b", value));
    whole.append(line);
  }
  return whole;
}

export const tooltipStyle = (colour) => ({
  appendTo: "body",
  backgroundColor: colour("surface"),
  borderColor: colour("line"),
  padding: 8,
  transitionDuration: 0,
});

export const chartBase = {
  async mounted() {
    const { echarts } = await import("nicegui-echart");
    if (!this.$refs.canvas) return;
    this.chart = echarts.init(this.$refs.canvas);
    this.resizing = new ResizeObserver(([{ contentRect }]) => {
      if (Math.abs(contentRect.width - this.chart.getWidth()) > 1) this.chart.resize();
    });
    this.resizing.observe(this.$refs.canvas);
    this.listen?.(this.chart);
    this.$watch(() => Quasar.Dark.isActive, this.paint, { flush: "post" });
    this.paint();
  },
  beforeUnmount() {
    this.resizing?.disconnect();
    this.chart?.dispose();
  },
  methods: {
    paint() {
      if (!this.chart) return;
      const style = getComputedStyle(document.body);
      const option = this.option((name) => style.getPropertyValue(`--${name}`).trim());
      if (!option) return;
      const textStyle = { fontFamily: style.fontFamily };
      this.chart.setOption({ animation: false, textStyle, ...option }, { replaceMerge: ["series", "parallelAxis"] });
      this.painted?.();
    },
  },
};

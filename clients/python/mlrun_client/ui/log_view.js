// Lines are plain DOM nodes made from text: thousands of them would be slow as Vue's.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function highlighted(text, search) {
  if (!search) return [text];
  return text.split(search).flatMap((part, at) => (at ? [element("mark", "", search), part] : part));
}

function row([replica, colour, pieces], search) {
  const spans = pieces.map(([text, style]) => {
    const span = element("span", "", ...highlighted(text, search));
    span.style.cssText = style;
    return span;
  });
  if (!replica) return element("div", "remark", ...spans);
  const source = element("span", "source", replica);
  source.style.color = `color-mix(in srgb, var(--series-${colour}) 70%, var(--text))`;
  return element("div", "line", source, element("span", "words", ...spans));
}

export default {
  emits: ["earlier"],
  data: () => ({ size: 0, count: null, search: "", canGrow: false, isFollowing: true }),
  mounted() {
    // Charts that arrive later take some of its height.
    const { scroller } = this.$refs;
    this.resizing = new ResizeObserver(() => this.isFollowing && scroller.scrollTo(0, scroller.scrollHeight));
    this.resizing.observe(scroller);
  },
  beforeUnmount() {
    this.resizing.disconnect();
  },
  methods: {
    reset(size, search, canGrow, keepsPlace) {
      this.linesBelow = keepsPlace ? this.count : 0;
      Object.assign(this, { size, search, canGrow, count: null, isFollowing: true });
      this.held = [];
      this.unfinished = [];
      this.$refs.lines.replaceChildren();
      this.$refs.unfinished.replaceChildren();
    },
    // While the reader is scrolled up, new lines are held, so that the text stays still.
    async add(lines, unfinished) {
      this.held = this.held.concat(lines).slice(-this.size);
      this.unfinished = unfinished;
      if (this.isFollowing) await this.follow();
    },
    async follow() {
      const { lines, unfinished, scroller } = this.$refs;
      lines.append(...this.held.splice(0).map((line) => row(line, this.search)));
      for (let extra = lines.children.length - this.size; extra > 0; extra--) lines.firstChild.remove();
      unfinished.replaceChildren(...this.unfinished.map((line) => row(line, this.search)));
      this.count = lines.children.length + unfinished.children.length;
      this.isFollowing = true;
      await this.$nextTick();
      const place = this.linesBelow && lines.children[this.count - this.linesBelow];
      this.linesBelow = 0;
      scroller.scrollTop = place ? place.offsetTop - scroller.clientHeight / 2 : scroller.scrollHeight;
      this.isFollowing = !place;
    },
    scrolled({ target }) {
      const isAtEnd = target.scrollHeight - target.scrollTop - target.clientHeight < 8;
      if (isAtEnd && !this.isFollowing) this.follow();
      else if (!isAtEnd && target.scrollTop < this.lastTop) this.isFollowing = false;
      this.lastTop = target.scrollTop;
    },
  },
  template: `
    <div class="log">
      <div ref="scroller" class="scroller" role="log" aria-label="Log" aria-live="off" tabindex="0"
        @scroll.passive="scrolled">
        <div v-if="size && count >= size" class="remark">
          These are the last {{ size.toLocaleString("en") }} lines.
          <button v-if="canGrow" @click="$emit('earlier')">Show more</button>
          <template v-else>Search or download for the rest.</template>
        </div>
        <div ref="lines"></div>
        <div ref="unfinished" class="unfinished"></div>
        <p v-if="count === 0" class="nothing">{{ search ? "No line matches." : "No output yet." }}</p>
      </div>
      <button v-if="!isFollowing" class="follow" @click="follow">Follow ↓</button>
    </div>`,
};

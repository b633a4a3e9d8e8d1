export default {
  props: ["lanes", "ticks", "more"],
  template: `
    <section v-show="lanes.length" class="card timeline" aria-label="Timeline">
      <template v-for="lane in lanes" :key="lane.name">
        <div class="lane-name">{{ lane.name }}</div>
        <div class="lane">
          <div v-for="bar in lane.bars" :class="['bar', bar.tone]" :title="bar.hint"
            :style="{ left: bar.left + '%', width: bar.width + '%' }">{{ bar.text }}</div>
        </div>
      </template>
      <div class="lane-name">{{ more ? more + " more" : "" }}</div>
      <div class="ticks"><span v-for="tick in ticks">{{ tick }}</span></div>
    </section>`,
};

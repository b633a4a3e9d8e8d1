export default {
  props: ["label", "empty", "pickable", "columns", "rows"],
  emits: ["sort", "pick"],
  data: () => ({ ticked: [] }),
  computed: {
    isAllTicked() {
      return this.rows.length > 0 && this.rows.every((row) => this.ticked.includes(row.id));
    },
  },
  methods: {
    untick() {
      this.ticked = [];
    },
    // The charts bring forward the curve that has this row's swatch.
    singleOut(row) {
      const detail = row?.cells.find((cell) => "swatch" in cell)?.swatch ?? null;
      dispatchEvent(new CustomEvent("single-out", { detail }));
    },
    tick(rows, isOn) {
      const ids = rows.map((row) => row.id);
      this.ticked = this.ticked.filter((id) => !ids.includes(id)).concat(isOn ? ids : []);
      this.$emit("pick", { ids: this.ticked });
    },
  },
  template: `
    <div class="table">
      <table v-if="rows.length" :aria-label="label">
        <thead><tr>
          <th v-if="pickable" class="pick">
            <input type="checkbox" aria-label="Select all" :checked="isAllTicked"
              @change="tick(rows, $event.target.checked)">
          </th>
          <th v-for="column in columns" :class="column.kind" :aria-sort="column.sorted">
            <small v-if="column.above">{{ column.above }}</small>
            <button v-if="column.order" @click="$emit('sort', column.order)">{{ column.title }}</button>
            <template v-else>{{ column.title }}</template>
          </th>
        </tr></thead>
        <tbody @mouseleave="singleOut()" @focusout="singleOut()"><tr v-for="row in rows" :key="row.id"
          :class="{ ticked: ticked.includes(row.id) }" @mouseenter="singleOut(row)" @focusin="singleOut(row)">
          <td v-if="pickable" class="pick">
            <input type="checkbox" :aria-label="'Select ' + row.cells[0].text"
              :checked="ticked.includes(row.id)" @change="tick([row], $event.target.checked)">
          </td>
          <td v-for="(cell, at) in row.cells" :class="columns[at].kind" :title="cell.hint || cell.text">
            <i v-if="'swatch' in cell" class="swatch" :style="{ background: 'var(--series-' + cell.swatch + ')' }"></i>
            <a v-if="cell.href" :href="cell.href">{{ cell.text }}</a>
            <span v-else-if="cell.tone" :class="['phase', cell.tone]">{{ cell.text }}</span>
            <template v-else>{{ cell.text }}</template>
            <span v-if="cell.note" class="note">{{ cell.note }}</span>
            <span v-for="chip in cell.chips" class="chip" :title="chip">{{ chip }}</span>
          </td>
        </tr></tbody>
      </table>
      <p v-else-if="columns.length && empty" class="nothing">{{ empty }}</p>
    </div>`,
};

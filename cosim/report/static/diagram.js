// The grid as a diagram, coloured by voltage and loading. Drag to move it, and use the wheel to zoom.

import { areaSegments, marksOf, middleOf, piecesOf, placeOf, segment } from "gridloop/diagram_marks.js";
import { labelsOf } from "gridloop/diagram_labels.js";
import { byId, choice, colour, fill, make, onTap, rem, showTip } from "gridloop/dom.js";
import { identifier, isTransformer, label } from "gridloop/grid.js";
import { addMarks, extent, newFigure, painted, showFigure } from "gridloop/plotting.js";
import { PHASES } from "gridloop/snapshot.js";
import { oneAtATime } from "gridloop/state.js";

const SEGMENT = ["x0", "y0", "x1", "y1", "line_color", "line_width", "line_dash"];
const MARKER = ["x", "y", "marker", "size", "fill_color", "line_color", "line_width"];
const TEXT = ["x", "y", "text", "text_align", "text_color", "text_font_style", "text_font_size"];
/** In a grid with more buses, going to an element zooms in on about `NEIGHBOURS` buses around it. */
const LARGE_GRID = 300;
const NEIGHBOURS = 40;
const SETTLE_MS = 120;

export class Diagram {
  constructor(state, grid, about, select) {
    Object.assign(this, {
      state,
      grid,
      about,
      element: byId("diagram"),
      arrangement: Object.keys(about.arrangements)[0],
      showsAreas: false,
    });
    const [drag, wheel] = [new Bokeh.PanTool(), new Bokeh.WheelZoomTool({ maintain_focus: false, speed: 1 / 400 })];
    const figure = newFigure({
      tools: [drag, wheel],
      active_drag: drag,
      active_scroll: wheel,
      x_axis_type: null,
      y_axis_type: null,
      min_border: 0,
    });
    this.figure = figure;
    this.drawUnder = addMarks(figure, "segment", SEGMENT, { line_cap: "round" });
    this.drawSegments = addMarks(figure, "segment", SEGMENT);
    this.drawMarkers = addMarks(figure, "scatter", MARKER);
    this.drawLabels = addMarks(figure, "text", TEXT, {
      text_baseline: "middle",
      text_font: "system-ui",
      text_line_height: 1.05,
      background_fill_color: colour("paper"),
      background_fill_alpha: 0.7,
    });
    this.draw = oneAtATime(() => this.#draw());
    state.on(["snapshot", "element"], this.draw);
    state.on(["phase", "run"], () => this.#showTools());
    figure.x_range.change.connect(() => {
      clearTimeout(this.settling);
      if (!this.isFitting) [this.fitted, this.settling] = [null, setTimeout(this.draw, SETTLE_MS)];
    });
    onTap(this.element, (event) => select(this.#elementAt(event)));
    this.element.addEventListener("pointermove", (event) => this.#hover(event));
    this.element.addEventListener("pointerleave", (event) => showTip(event));
    this.#showTools();
    this.fit(grid.buses);
    new ResizeObserver(() => this.fit(this.fitted ?? this.#inSight(grid.buses))).observe(this.element);
  }

  get xy() {
    return this.about.arrangements[this.arrangement];
  }

  /** Where an element is, in pixels from the diagram's top left corner. */
  pixelOf = (element) => this.#pixel(placeOf(element, this.xy));

  /** Brings an element into sight. */
  goTo(element) {
    if (element.buses.some((bus) => bus < 0)) return;
    if (this.grid.buses.length <= LARGE_GRID) return this.#inSight([element]).length || this.fit(this.grid.buses);
    const [x, y] = placeOf(element, this.xy);
    const distance = (bus) => Math.hypot(this.xy[bus][0] - x, this.xy[bus][1] - y);
    const connected = [...this.grid.walk(element.buses, () => true, NEIGHBOURS).keys()].slice(0, 5 * NEIGHBOURS);
    const near = connected.sort((a, b) => distance(a) - distance(b)).slice(0, NEIGHBOURS);
    this.fit([...element.buses, ...near].map((bus) => this.grid.buses[bus]));
  }

  /** Shows these buses as large as they fit. A map keeps its proportions. */
  fit(buses) {
    const [width, height, margin] = [this.element.clientWidth, this.element.clientHeight, 2.6 * rem()];
    this.fitted = buses.length ? buses : this.grid.buses;
    if (!width || !height) return;
    const spans = [0, 1].map((axis) => extent([this.fitted.map(({ row }) => this.xy[row][axis])]));
    let scales = [width - 3 * margin, height - 2 * margin].map(
      (room, axis) => (spans[axis][1] - spans[axis][0]) / Math.max(room, 50),
    );
    scales = scales.map((scale) => (this.arrangement === "Map" || !scale ? Math.max(...scales) || 1 : scale));
    this.isFitting = true;
    [this.figure.x_range, this.figure.y_range].forEach((range, axis) => {
      const [middle, half] = [(spans[axis][0] + spans[axis][1]) / 2, (scales[axis] * [width, height][axis]) / 2];
      range.setv({ start: middle - half, end: middle + half });
    });
    this.isFitting = false;
    this.#measure();
    this.draw();
  }

  #measure() {
    const { x_range: x, y_range: y } = this.figure;
    const [width, height] = [this.element.clientWidth, this.element.clientHeight];
    this.frame = {
      width,
      height,
      left: x.start,
      top: y.end,
      perX: width / (x.end - x.start),
      perY: height / (y.start - y.end),
    };
  }

  #pixel([x, y]) {
    return [(x - this.frame.left) * this.frame.perX, (y - this.frame.top) * this.frame.perY];
  }

  #inSight(elements) {
    const isInside = ([x, y]) => x >= 0 && y >= 0 && x <= this.frame.width && y <= this.frame.height;
    return this.frame ? elements.filter((element) => isInside(this.pixelOf(element))) : elements;
  }

  async #draw() {
    const [{ grid, xy }, { snapshot, element, run }, unit] = [this, this.state, rem()];
    if (!snapshot || !this.element.clientWidth) return;
    this.#measure();
    const { width, height, left, top, perX, perY } = this.frame;
    const size = Math.min(
      Math.max(0.17 * Math.sqrt((width * height) / (this.#inSight(grid.buses).length || 1)), 0.2 * unit),
      0.95 * unit,
    );
    const selected = element?.buses.every((bus) => bus >= 0) ? element : null;
    const areas = this.showsAreas ? this.about.runs[run].areas : null;
    const { segments, markers } = marksOf(grid, snapshot, xy, size, unit);
    const under = areas ? areaSegments(grid, areas, xy, size) : [];
    if (selected) {
      const [x, y] = placeOf(selected, xy);
      if (selected.isBranch)
        under.push(
          ...piecesOf(selected, xy).map((piece) => segment(piece, colour("chosen"), Math.max(1.3 * size, 0.6 * unit))),
        );
      markers.push({
        x,
        y,
        marker: "circle",
        size: Math.max(2.5 * size, 1.5 * unit),
        fill_color: null,
        line_color: colour("accent"),
        line_width: unit / 6,
      });
    }
    const labels = labelsOf(grid, snapshot, {
      selected,
      areas,
      size,
      unit,
      view: { width, height, pixelOf: this.pixelOf },
    });
    this.drawUnder(under);
    this.drawSegments(segments);
    this.drawMarkers(markers);
    this.drawLabels(labels.map((mark) => ({ ...mark, x: left + mark.pixel[0] / perX, y: top + mark.pixel[1] / perY })));
    this.#showCounts(snapshot);
    this.view ??= await showFigure(this.figure, this.element);
    await painted(this.view);
  }

  /** Says in words what the diagram shows as abnormal. */
  #showCounts(snapshot) {
    const [buses, branches] = [snapshot.voltages, this.grid.branches.map((branch) => snapshot.loading(branch))];
    const dead = buses.filter((_, row) => this.grid.fact(this.grid.buses[row], "in_service"));
    const kinds = [
      [branches, "over", "◆", "overloaded"],
      [buses, "over", "▲", "with overvoltage"],
      [buses, "under", "▼", "with undervoltage"],
      [dead, "dead", "✕", "without supply"],
    ];
    const counts = kinds.flatMap(([states, state, sign, words]) => {
      const amount = states.filter((each) => each.state === state).length;
      const what = states === branches ? (amount > 1 ? "branches" : "branch") : amount > 1 ? "buses" : "bus";
      return amount ? [`${sign} ${amount.toLocaleString("en-US")} ${what} ${words}`] : [];
    });
    const alerts = (snapshot.isSolved ? counts : ["✕ No solution at this time"]).map((text) => make("span", {}, text));
    fill(
      byId("counts"),
      this.about.runs[this.state.run].steps ? alerts : make("small", {}, "No step has finished yet."),
    );
  }

  #elementAt({ clientX, clientY }) {
    const [{ grid, xy, state }, box, unit] = [this, this.element.getBoundingClientRect(), rem()];
    this.#measure();
    const [x, y] = [clientX - box.left, clientY - box.top];
    const toPoint = (point) => Math.hypot(...this.#pixel(point).map((value, axis) => value - [x, y][axis]));
    const toPiece = (piece) => {
      const [[u, v], [u1, v1]] = [this.#pixel(piece), this.#pixel(piece.slice(2))];
      const along = Math.min(
        Math.max(((x - u) * (u1 - u) + (y - v) * (v1 - v)) / ((u1 - u) ** 2 + (v1 - v) ** 2 || 1), 0),
        1,
      );
      return Math.hypot(u + along * (u1 - u) - x, v + along * (v1 - v) - y);
    };
    // A marker wins over a line that passes just as near.
    let [found, nearest] = [null, 1.1 * unit];
    const offer = (element, distance) => distance < nearest && ([found, nearest] = [element, distance]);
    for (const bus of grid.buses) offer(bus, toPoint(xy[bus.row]));
    for (const branch of grid.branches) {
      if (isTransformer(branch)) offer(branch, toPoint(middleOf(branch.buses, xy)));
      for (const piece of piecesOf(branch, xy)) offer(branch, toPiece(piece) + 0.5 * unit);
      for (const each of branch.switches ?? [])
        if (state.snapshot?.isOn(each) === false) offer(each, toPoint(placeOf(each, xy)));
    }
    return found;
  }

  #hover(event) {
    const [{ snapshot }, found] = [this.state, event.buttons ? null : this.#elementAt(event)];
    this.element.classList.toggle("pointing", Boolean(found));
    if (!found || !snapshot) return showTip(event);
    const devices =
      found.table === "bus" ? this.grid.at[found.row].filter((each) => !each.isBranch && each.table !== "switch") : [];
    const lines = [
      `${identifier(found)}: ${snapshot.words(found)}`,
      ...devices.slice(0, 6).map((each) => `${identifier(each)}: ${snapshot.words(each)}`),
    ];
    showTip(
      event,
      make("b", {}, label(found)),
      lines.map((line) => make("div", {}, line)),
    );
  }

  #showTools() {
    const { state, about } = this;
    const [names, run] = [Object.keys(about.arrangements), about.runs[state.run]];
    const changed = (values) => {
      Object.assign(this, values);
      this.#showTools();
      this.fit(this.grid.buses);
    };
    const group = (name, ...buttons) => make("div", { class: "choice", role: "group", "aria-label": name }, buttons);
    const phases = [[null, "All phases"], ...PHASES.map((phase) => [phase, phase])];
    fill(
      byId("diagram-tools"),
      run.keys.includes("bus.vm_a_pu") &&
        group(
          "Phase",
          choice(phases, state.phase, (phase) => state.set({ phase })),
        ),
      names.length > 1 &&
        group(
          "Arrangement",
          choice(
            names.map((name) => [name, name]),
            this.arrangement,
            (arrangement) => changed({ arrangement }),
          ),
        ),
      run.areas.some(Boolean) &&
        make(
          "button",
          {
            "aria-pressed": this.showsAreas,
            title: "The agents' areas",
            onclick: () => changed({ showsAreas: !this.showsAreas }),
          },
          "Areas",
        ),
      make("button", { title: "Show the whole grid", onclick: () => changed({}) }, "Fit"),
    );
  }
}

// The grid's elements and their connections. An element is {table, row, index, name, buses}, with buses as rows.

const BRANCHES = ["line", "trafo", "trafo3w", "impedance", "dcline"];
const NOUNS = {
  trafo: "transformer",
  trafo3w: "three-winding transformer",
  sgen: "inverter",
  storage: "battery",
  gen: "generator",
  ext_grid: "external grid",
  heat_pump: "heat pump",
  dcline: "DC line",
};

/** Such as "trafo 0", as in scenario files and tables. */
export const identifier = ({ table, index }) => `${table} ${index}`;
/** Its name. A name that is only a number needs the table and the index beside it. */
export const label = (element) => (/\D/.test(element.name) ? element.name : fullLabel(element));
/** Such as "bus 4 (Farm)", as on the command line. */
export const fullLabel = (element) =>
  identifier(element) + (element.name && element.name !== `${element.index}` ? ` (${element.name})` : "");
export const noun = (table) => NOUNS[table] ?? table;
export const isTransformer = ({ table }) => table.startsWith("trafo");

export class Grid {
  constructor(tables) {
    this.tables = tables;
    this.elements = {};
    this.byIdentifier = new Map();
    for (const [table, { index, name, buses }] of Object.entries(tables)) {
      this.elements[table] = index.map((own, row) => ({ table, row, index: own, name: name[row], buses: buses[row] }));
      for (const element of this.elements[table]) this.byIdentifier.set(identifier(element), element);
    }
    this.buses = this.elements.bus;
    this.branches = BRANCHES.flatMap((table) => this.all(table));
    this.#connectSwitches();
    this.branches = this.branches.filter(({ buses }) => buses.every((bus) => bus >= 0));
    /** For each bus, the elements at it. */
    this.at = this.buses.map(() => []);
    for (const element of this.byIdentifier.values())
      if (element.table !== "bus") for (const bus of element.buses) this.at[bus]?.push(element);
    for (const branch of this.branches) branch.isBranch = true;
    this.sources = [...this.all("ext_grid"), ...this.all("gen").filter((gen) => this.fact(gen, "slack"))];
  }

  all = (table) => this.elements[table] ?? [];
  find = (table, index) => this.byIdentifier.get(identifier({ table, index })) ?? null;
  /** A rating or a limit, or null. */
  fact = ({ table, row }, column) => this.tables[table][column]?.[row] ?? null;

  /** A switch between two buses is a branch. Any other belongs to its branch, as one of its `switches`. */
  #connectSwitches() {
    for (const element of this.all("switch")) {
      const other = this.find(this.fact(element, "at"), this.fact(element, "element"));
      if (other?.table === "bus") this.branches.push(Object.assign(element, { buses: [...element.buses, other.row] }));
      else if (other) {
        (other.switches ??= []).push(element);
        element.branch = other;
      }
    }
  }

  /** A Map from each bus that can be reached from `starts` to the branch and the bus by which it was. */
  walk(starts, passes, mostBranches = Infinity) {
    const reached = new Map(starts.map((bus) => [bus, { depth: 0 }]));
    for (const [bus, { depth }] of reached)
      for (const branch of depth < mostBranches ? (this.at[bus] ?? []) : [])
        if (branch.isBranch && passes(branch, bus))
          for (const next of branch.buses)
            if (!reached.has(next)) reached.set(next, { branch, from: bus, depth: depth + 1 });
    return reached;
  }
}

// A charger with one car, built on ocpp-rpc, which checks every message against its own copy of OCPP's schemas.
// It prints each request that it gets as a line of JSON. A line [action, payload] on its input is sent as a request.
const { RPCClient, createRPCError } = require("ocpp-rpc");

const { url, identity, version, password, ca, settings = {}, carW = 0, triggers = true } = JSON.parse(process.argv[2]);
const old = version === "1.6";
const print = (...line) => console.log(JSON.stringify(line));
const client = new RPCClient({
  endpoint: url, identity, password, protocols: [`ocpp${version}`], strictMode: true, wsOpts: { ca },
  backoff: { initialDelay: 50, maxDelay: 100 },
});
let schedule = null;

function limitW() {
  if (!schedule) return Infinity;
  const elapsed = (Date.now() - Date.parse(schedule.startSchedule)) / 1000;
  const period = schedule.chargingSchedulePeriod.findLast((each) => each.startPeriod <= elapsed);
  return period.limit * (schedule.chargingRateUnit === "A" ? 230 * period.numberPhases : 1);
}

function meter() {
  const kW = Math.min(carW, limitW()) / 3000;
  const sampledValue = ["L1", "L2", "L3"].map((phase) => ({
    measurand: "Power.Active.Import", phase,
    ...(old ? { value: String(kW), unit: "kW" } : { value: kW, unitOfMeasure: { unit: "W", multiplier: 3 } }),
  }));
  const meterValue = [{ timestamp: new Date().toISOString(), sampledValue }];
  client.call("MeterValues", { [old ? "connectorId" : "evseId"]: 1, meterValue }).catch(() => {});
}

const answers = {
  GetConfiguration: ({ key }) => ({
    configurationKey: key.filter((k) => k in settings).map((k) => ({ key: k, readonly: false, value: settings[k] })),
  }),
  GetVariables: ({ getVariableData }) => ({
    getVariableResult: getVariableData.map((each) => each.variable.name in settings
      ? { ...each, attributeStatus: "Accepted", attributeValue: settings[each.variable.name] }
      : { ...each, attributeStatus: "UnknownVariable" }),
  }),
  ChangeConfiguration: () => ({ status: "Accepted" }),
  SetVariables: ({ setVariableData }) => ({
    setVariableResult: setVariableData.map(({ component, variable }) => ({ component, variable, attributeStatus: "Accepted" })),
  }),
  TriggerMessage: ({ requestedMessage }) => {
    if (!triggers) throw createRPCError("NotImplemented");
    if (requestedMessage === "MeterValues") setImmediate(meter);
    return { status: requestedMessage === "MeterValues" ? "Accepted" : "Rejected" };
  },
  SetChargingProfile: (request) => {
    const given = old ? request.csChargingProfiles.chargingSchedule : request.chargingProfile.chargingSchedule[0];
    if (settings.refuses === given.chargingRateUnit) return { status: "Rejected" };
    schedule = given;
    return { status: "Accepted" };
  },
  ClearChargingProfile: () => ((schedule = null), { status: "Accepted" }),
};
client.handle(({ method, params }) => (print(method, params), answers[method](params)));
client.on("strictValidationFailure", ({ error }) => print("invalid", error.message));
client.once("open", () => client.call("BootNotification", old
  ? { chargePointVendor: "Other", chargePointModel: "Wallbox" }
  : { reason: "PowerUp", chargingStation: { vendorName: "Other", model: "Wallbox" } },
).then((answer) => print("booted", answer)));

require("readline").createInterface({ input: process.stdin }).on("close", process.exit).on("line", (line) => {
  const [action, payload] = JSON.parse(line);
  if (action === "limit") return print("answer", Math.min(limitW(), 1e9));
  client.call(action, payload).then((answer) => print("answer", answer), (error) => print("answer", error.rpcErrorCode));
});
(function connect() {
  client.connect().catch((error) => error.code === "ECONNREFUSED" ? setTimeout(connect, 50) : print("refused", error.code));
})();

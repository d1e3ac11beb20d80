// A gridloop agent written from docs/protocol.md alone. Its inverters absorb reactive power as the area's voltage rises.
// npm install && node agent.js mqtt://localhost:1883 NAME
import { randomBytes } from "node:crypto";
import { decode, encode, ExtensionCodec } from "@msgpack/msgpack";
import mqtt from "mqtt";

const [address, name] = process.argv.slice(2);
const extensionCodec = new ExtensionCodec();
extensionCodec.register({
  type: 1,
  encode: (a) => (a instanceof Float64Array ? encode(["<f8", [a.length], new Uint8Array(a.buffer)]) : null),
  decode: (data) => {
    const [type, , bytes] = decode(data);
    const View = { "<f8": Float64Array, "<f4": Float32Array, "<i8": BigInt64Array }[type] ?? Uint8Array;
    return new View(Uint8Array.from(bytes).buffer);
  },
});

let level; // The agent's state: how much of their reactive power the inverters use.
function work(order, state) {
  if (order.type === "Setup" || order.reset) level = state?.level[0] ?? 0;
  if (order.type === "Setup") return { type: "Ready", rounds: 0, forecasts: [] };
  const values = order.observation.values;
  const highest = Math.max(...values["bus.vm_pu"].filter((vm) => !Number.isNaN(vm)));
  if (Number.isFinite(highest)) level = Math.min(Math.max(level + 10 * (highest - 1.03), 0), 1);
  return { type: "Reply", setpoints: { "sgen.q_mvar": values["sgen.p_available_mw"].map((p) => -0.44 * p * level) } };
}

const peer = `${name}/${randomBytes(8).toString("hex")}`;
const client = mqtt.connect(address, { username: process.env.MQTT_USERNAME, password: process.env.MQTT_PASSWORD });
const send = (topic, frame) => client.publish(`gridloop/${topic}/${peer}`, Buffer.from(encode(frame, { extensionCodec })));
let session, run, last, heard;
const idle = () => ([session, run, last] = [randomBytes(8).toString("hex"), null, { seq: -1 }]);
idle();

client.on("connect", () => client.stream.setNoDelay?.(true)).on("error", (error) => console.error(error.message));
client.subscribe(`gridloop/node/${peer}`);
client.on("message", (_, data, packet) => {
  let frame;
  try {
    frame = decode(data, { extensionCodec });
  } catch {}
  if (packet.retain || !/^[0-9a-f]+$/.test(frame?.run)) return;
  const reply = (more) => send(`run/${frame.run}`, { run: frame.run, session: frame.session, seq: frame.seq, ...more });
  if (frame.session !== session || (run && run !== frame.run)) return frame.type === "Bye" || reply({ type: "Bye" });
  heard = Date.now();
  if (frame.type === "Bye") return idle();
  if (frame.type === "Beat") return reply({ type: "Beat", busy: false });
  if (frame.seq === last.seq + 1) {
    run = frame.run;
    const state = frame.save ? { level: Float64Array.of(level) } : null;
    last = { type: "Response", seq: frame.seq, state, answer: work(frame.order, frame.state) };
  }
  if (frame.seq === last.seq) reply(last);
});

setInterval(() => {
  if (run && Date.now() - heard > 10_000) idle();
  if (!run && client.connected) send("idle", { type: "Hello", version: 2, session, kinds: ["javascript:Droop"] });
}, 500);

// An OPC UA server and clients, built on node-opcua. Each line [command, ...arguments] on its input gets a line
// ["answer", result], or ["answer", "error: ..."]. Notifications, and what the server is written, have lines too.
const net = require("net");
const ua = require("node-opcua");

const { folder } = JSON.parse(process.argv[2]);
const print = (...line) => console.log(JSON.stringify(line));
const pki = (name, accepts) =>
  new ua.OPCUACertificateManager({ rootFolder: `${folder}/${name}`, automaticallyAcceptUnknownCertificate: accepts });
const clientPki = pki("client", true);
const shown = (each) => [each.value.value, ua.DataType[each.value.dataType], each.statusCode.name];
const variant = (value, type) => ({ dataType: ua.DataType[type], arrayType: ua.VariantArrayType.Scalar, value });
const clients = {}, cables = {};
let server;

const commands = {
  async connect(name, url, { policy = "None", user, ...own } = {}) {
    const client = ua.OPCUAClient.create({
      ...own, clientCertificateManager: clientPki, securityPolicy: policy, endpointMustExist: false,
      securityMode: policy === "None" ? "None" : "SignAndEncrypt", connectionStrategy: { maxRetry: 0 },
    });
    clients[name] = { client };
    await client.connect(url);
    clients[name].session = await client.createSession(user && { type: ua.UserTokenType.UserName, ...user });
  },
  disconnect: (name) => clients[name].client.disconnect(),
  async browse(name, nodeId) {
    const found = await clients[name].session.browse({ nodeId, browseDirection: "Forward", resultMask: 63, referenceTypeId: "HierarchicalReferences", includeSubtypes: true });
    return Object.fromEntries(found.references.map((each) => [each.browseName.name, each.nodeId.toString()]));
  },
  read: async (name, nodeId, attribute = "Value") =>
    shown(await clients[name].session.read({ nodeId, attributeId: ua.AttributeIds[attribute] })),
  async write(name, nodeId, value, type, status = "Good") {
    const given = { value: variant(value, type), statusCode: ua.StatusCodes[status] };
    return (await clients[name].session.write({ nodeId, attributeId: ua.AttributeIds.Value, value: given })).name;
  },
  async subscribe(name, nodeId, requestedPublishingInterval = 50) {
    const subscription = await clients[name].session.createSubscription2({
      requestedPublishingInterval, requestedMaxKeepAliveCount: 5, requestedLifetimeCount: 1000, publishingEnabled: true,
    });
    const item = await subscription.monitor({ nodeId }, { samplingInterval: 0, queueSize: 10 }, ua.TimestampsToReturn.Both);
    item.on("changed", (each) => print(name, shown(each)));
  },
  // As a PLC does: it subscribes again whenever its server is back, until `leave`.
  follow(name, url, nodeId) {
    const turn = (clients[`${name} turn`] = Symbol());
    const again = () => setTimeout(attempt, 100);
    async function attempt() {
      if (clients[`${name} turn`] !== turn) return;
      try {
        await clients[name]?.client.disconnect();
        await commands.connect(name, url);
        clients[name].client.once("close", again);
        await commands.subscribe(name, nodeId).catch(() => {});
      } catch {
        again();
      }
    }
    attempt();
  },
  leave: (name) => (delete clients[`${name} turn`], commands.disconnect(name)),

  async serve(port, variables, { user, secure, ...own } = {}) {
    server = new ua.OPCUAServer({
      ...own, port, host: "127.0.0.1", hostname: "127.0.0.1", resourcePath: "/plc", allowAnonymous: !user,
      serverCertificateManager: pki("server", true), userCertificateManager: pki("users", false),
      securityModes: [ua.MessageSecurityMode[secure ? "SignAndEncrypt" : "None"]],
      securityPolicies: [ua.SecurityPolicy[secure ? "Basic256Sha256" : "None"]],
      userManager: { isValidUser: (name, password) => name === user?.userName && password === user?.password },
      serverCapabilities: { operationLimits: { maxNodesPerRead: 3, maxNodesPerWrite: 3 } },
    });
    await server.initialize();
    const space = server.engine.addressSpace, namespace = space.registerNamespace("urn:plc");
    for (const [name, [value, type, accessLevel = "CurrentRead | CurrentWrite"]] of Object.entries(variables)) {
      const node = namespace.addVariable({
        organizedBy: space.rootFolder.objects, browseName: name, nodeId: `s=${name}`, dataType: type, accessLevel, userAccessLevel: accessLevel,
      });
      node.setValueFromSource(variant(value, type));
      node.on("value_changed", (each) => print(name, shown(each)));
    }
    await server.start();
  },
  set(name, value, type, status = "Good") {
    server.engine.addressSpace.findNode(`ns=2;s=${name}`).setValueFromSource(variant(value, type), ua.StatusCodes[status]);
  },
  // A cable from another port to the server, which can be pulled.
  plug(port) {
    const ends = [];
    const relay = net.createServer({ noDelay: true }, (near) => {
      const far = net.connect({ port: server.endpoints[0].port, host: "127.0.0.1", noDelay: true });
      for (const [one, other] of [[near, far], [far, near]]) ends.push(one.on("error", () => other.destroy())), one.pipe(other);
    });
    cables[port] = () => (relay.close(), ends.forEach((each) => each.destroy()));
    return new Promise((done) => relay.listen(port, "127.0.0.1", done));
  },
  unplug: (port) => void cables[port](),
};

require("readline").createInterface({ input: process.stdin }).on("close", process.exit).on("line", async (line) => {
  const [command, ...given] = JSON.parse(line);
  try {
    print("answer", (await commands[command](...given)) ?? null);
  } catch (error) {
    print("answer", `error: ${error.message}`);
  }
});

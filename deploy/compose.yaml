# The four roles on one machine. No port is published, and each service gets only its own keys. In this folder:
#
#   export GRIDLOOP_USER="$(id -u):$(id -g)" GRIDLOOP_LAB="$HOME/gridloop-lab"
#   gridloop keys "$GRIDLOOP_LAB/keys" agent-1 agent-2 agent-3 --broker broker
#   docker compose up --build --detach
#   docker compose run --rm desk run rural-feeder --transport mqtt \
#     --set controller.broker=mqtts://broker:8883 --set controller.key=keys/run.key --set controller.nodes=any
#   docker compose run --rm desk batch controllers --out study --scheduler tls://scheduler:8786 --tls keys/cluster.pem
name: gridloop

x-service: &service
  user: ${GRIDLOOP_USER:?set it to the owner of the keys, as in 1000:1000}
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-full: &full
  <<: *service
  build: {context: .., dockerfile: deploy/Dockerfile, target: full}

x-cluster: &cluster
  <<: *full
  entrypoint: [python, -m, cosim.deploy.cluster]
  volumes: ["${GRIDLOOP_LAB:?set it to the folder that has keys/}/keys/cluster.pem:/cluster.pem:ro"]

x-agent: &agent
  <<: *service
  build: {context: .., dockerfile: deploy/Dockerfile, target: agent}
  command: [--connect, "mqtts://broker:8883", --key, /node.key]
  depends_on: [broker]

services:
  broker:
    <<: *service
    image: eclipse-mosquitto:2
    working_dir: /broker
    entrypoint: [mosquitto, -c, mosquitto.conf]
    volumes: ["${GRIDLOOP_LAB}/keys/broker:/broker:ro"]
  scheduler:
    <<: *cluster
    command: [scheduler, "tls://0.0.0.0:8786", --tls, /cluster.pem]
  worker:
    <<: *cluster
    command: [worker, "tls://scheduler:8786", --tls, /cluster.pem]
    depends_on: [scheduler]
  agent-1:
    <<: *agent
    volumes: ["${GRIDLOOP_LAB}/keys/agent-1.key:/node.key:ro"]
  agent-2:
    <<: *agent
    volumes: ["${GRIDLOOP_LAB}/keys/agent-2.key:/node.key:ro"]
  agent-3:
    <<: *agent
    volumes: ["${GRIDLOOP_LAB}/keys/agent-3.key:/node.key:ro"]
  desk:
    <<: *full
    profiles: [desk]
    restart: "no"
    volumes: ["${GRIDLOOP_LAB}:/work"]

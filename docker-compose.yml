# The default network of `pocl network up`, in containers. See docs/network.md.
#
#   docker compose up                  # then use the pocl commands from this folder
#   docker compose --profile gpu up    # the same, with the miners on NVIDIA GPUs
#
# Each node has one volume, which `prepare` fills with that node's keys and no others.

x-confined: &confined
  user: "10001:10001"
  working_dir: /node
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  labels: &labels {pocl: ""}
  logging: {driver: json-file, options: {max-size: 20m, max-file: "3"}}

x-check: &check {interval: 10s, timeout: 20s, retries: 3, start_period: 3m}

x-prepared: &prepared
  prepare: {condition: service_completed_successfully}

x-fabric: &fabric
  <<: *confined
  restart: unless-stopped
  depends_on: *prepared
  # The images declare the last two as volumes, which would pile up unused.
  tmpfs: [/tmp, /etc/hyperledger/fabric, /var/hyperledger]
  environment:
    FABRIC_CFG_PATH: /node
    GOGC: "300"
    FABRIC_LOGGING_FORMAT: "%{time:2006-01-02 15:04:05.000} %{level} [%{module}] %{message}"
    FABRIC_LOGGING_SPEC: info:endorser,gateway,comm.grpc.server,lifecycle,gossip.privdata,committer.txvalidator=warn:grpc,gateway.responsechecker,orderer.common.broadcast=error
  healthcheck:
    <<: *check
    # The images hold no HTTP client.
    test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/127.0.0.1/9443 && printf 'GET /healthz HTTP/1.0\r\n\r\n' >&3 && grep -q '200 OK' <&3

x-orderer: &orderer
  <<: *fabric
  image: ghcr.io/hyperledger/fabric-orderer:3.1.4

x-peer: &peer
  <<: *fabric
  image: ghcr.io/hyperledger/fabric-peer:3.1.4

x-chaincode: &chaincode
  <<: *confined
  build: &ledger-image {context: ., target: ledger}
  command: [python, -m, pocl_chaincode.server, .]
  restart: unless-stopped
  depends_on: *prepared
  healthcheck:
    <<: *check
    test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/$$PORT"]

x-service: &service
  <<: *confined
  restart: unless-stopped
  healthcheck:
    <<: *check
    test:
      - CMD-SHELL
      - SSL_CERT_FILE=tls.crt no_proxy=127.0.0.1 python -c "import urllib.request as r; r.urlopen('https://127.0.0.1:$$PORT/health')"

x-admin: &admin
  <<: *service
  build: *ledger-image
  command: [python, -m, pocl, serve, admin, config.yaml]
  depends_on:
    deploy: {condition: service_completed_successfully}

x-admins: &admins [org1-admin, org2-admin]

x-miner: &miner
  <<: *service
  build: &learning-image {context: ., target: learning}
  command: [python, -m, pocl, serve, miner, config.yaml]
  depends_on: *admins
  # The profile without a name is in force only while no other is.
  profiles: ["", cpu]

x-gpu: &gpu
  build: {context: ., target: gpu}
  profiles: [gpu]
  deploy: {resources: {reservations: {devices: [{driver: nvidia, count: all, capabilities: [gpu]}]}}}

services:
  prepare:
    <<: *confined
    build: {context: ., target: prepare}
    command: [python, -m, pocl_network.compose, prepare]
    # Root for a second, with no network, to give the files to the nodes' user and to you.
    user: root
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    network_mode: none
    environment: {POCL_PROJECT: "${COMPOSE_PROJECT_NAME}"}
    volumes:
      - {type: bind, source: "${POCL_HOME:-.pocl}", target: /host/home, bind: {create_host_path: true}}
      - ./docker-compose.yml:/host/docker-compose.yml:ro
      - prepare:/network
      - org1-orderer1:/network/nodes/org1-orderer1
      - org1-peer:/network/nodes/org1-peer
      - org2-peer:/network/nodes/org2-peer
      - org1-chaincode:/network/nodes/org1-chaincode
      - org2-chaincode:/network/nodes/org2-chaincode
      - deploy:/network/nodes/deploy
      - org1-admin:/network/nodes/org1-admin
      - org2-admin:/network/nodes/org2-admin
      - first-task:/network/nodes/first-task
      - m1:/network/nodes/m1
      - m2:/network/nodes/m2
      - m3:/network/nodes/m3
      - m4:/network/nodes/m4
      - aggregator1:/network/nodes/aggregator1

  org1-orderer1:
    <<: *orderer
    volumes: [org1-orderer1:/node]
  org1-peer:
    <<: *peer
    volumes: [org1-peer:/node]
  org2-peer:
    <<: *peer
    volumes: [org2-peer:/node]
  org1-chaincode:
    <<: *chaincode
    volumes: [org1-chaincode:/node]
    environment: {PORT: 7109}
  org2-chaincode:
    <<: *chaincode
    volumes: [org2-chaincode:/node]
    environment: {PORT: 7110}

  deploy:
    <<: *confined
    build: *ledger-image
    command: [python, -m, pocl_network.compose, deploy]
    volumes: [deploy:/node]
    depends_on: [org1-orderer1, org1-peer, org2-peer, org1-chaincode, org2-chaincode]

  org1-admin:
    <<: *admin
    volumes: [org1-admin:/node]
    environment: {PORT: 7100}
    ports: ["127.0.0.1:7100:7100"]
  org2-admin:
    <<: *admin
    volumes: [org2-admin:/node]
    environment: {PORT: 7101}
    ports: ["127.0.0.1:7101:7101"]

  first-task:
    <<: *confined
    build: *learning-image
    command: [python, -m, pocl, network, first-task]
    volumes: [first-task:/node]
    environment: {POCL_HOME: /node}
    depends_on: *admins

  aggregator1:
    <<: *service
    build: *learning-image
    command: [python, -m, pocl, serve, aggregator, config.yaml]
    depends_on:
      first-task: {condition: service_completed_successfully}
    volumes: [aggregator1:/node]
    environment: {PORT: 7106}
    ports: ["127.0.0.1:7106:7106"]
  m1: &m1
    <<: *miner
    volumes: [m1:/node]
    environment: {PORT: 7102}
    ports: ["127.0.0.1:7102:7102"]
  m2: &m2
    <<: *miner
    volumes: [m2:/node]
    environment: {PORT: 7103}
    ports: ["127.0.0.1:7103:7103"]
  m3: &m3
    <<: *miner
    volumes: [m3:/node]
    environment: {PORT: 7104}
    ports: ["127.0.0.1:7104:7104"]
  m4: &m4
    <<: *miner
    volumes: [m4:/node]
    environment: {PORT: 7105}
    ports: ["127.0.0.1:7105:7105"]

  m1-gpu: {<<: [*gpu, *m1]}
  m2-gpu: {<<: [*gpu, *m2]}
  m3-gpu: {<<: [*gpu, *m3]}
  m4-gpu: {<<: [*gpu, *m4]}

volumes:
  prepare: {labels: *labels}
  org1-orderer1: {labels: *labels}
  org1-peer: {labels: *labels}
  org2-peer: {labels: *labels}
  org1-chaincode: {labels: *labels}
  org2-chaincode: {labels: *labels}
  deploy: {labels: *labels}
  org1-admin: {labels: *labels}
  org2-admin: {labels: *labels}
  first-task: {labels: *labels}
  m1: {labels: *labels}
  m2: {labels: *labels}
  m3: {labels: *labels}
  m4: {labels: *labels}
  aggregator1: {labels: *labels}

networks:
  default: {labels: *labels}

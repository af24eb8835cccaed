# A broker and the flow of examples/live: docker compose -f deploy/compose.yaml up
name: headwater
services:
  mosquitto:
    image: eclipse-mosquitto:2
    restart: unless-stopped
    ports: ["127.0.0.1:1883:1883"]
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - broker:/mosquitto/data
  headwater:
    build: {context: .., dockerfile: deploy/Dockerfile}
    restart: unless-stopped
    depends_on: [mosquitto]
    command: [run, gateway.yaml, --state, /state/run, --metrics, "0.0.0.0:9464"]
    environment: {BROKER_URL: "mqtt://mosquitto:1883"}
    ports: ["127.0.0.1:9464:9464"]
    stop_grace_period: 2m
    volumes:
      - ../examples/live:/flow:ro
      - state:/state
volumes:
  broker:
  state:

# What test.sh runs inside the image.
set -eu
export LESIONWISE_OUT="$PWD/demo" LESIONWISE_STUDY="$PWD/demo/synthetic-input/study.yaml"
lesionwise demo --out "$LESIONWISE_OUT"
first=$(cat demo/latest.json)
socat -V > /dev/null  # the compose file needs it

port=$(python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
export PREFECT_API_URL="http://127.0.0.1:$port/api"
prefect server start --host 127.0.0.1 --port "$port" --no-ui > server.log 2>&1 &
server=$!
trap 'kill "$server"' EXIT
until python -c "import httpx; httpx.get('$PREFECT_API_URL/health').raise_for_status()" 2> /dev/null; do
  kill -0 "$server"
  sleep 3
done
prefect work-pool create lesionwise-process --type process
prefect --no-prompt deploy --prefect-file /opt/lesionwise/prefect.yaml --name process
prefect deployment run lesionwise/process --param only_if_changed=false --param settle_seconds=0
prefect worker start --pool lesionwise-process --run-once
test "$(cat demo/latest.json)" != "$first"
echo "The demo and a deployment each published a run."

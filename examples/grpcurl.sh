#!/bin/sh
# The calls of client.ts, made with grpcurl against the cluster that "berth up" runs on this machine.
set -eu
home=${BERTH_HOME:-$HOME/.berth}
# Passed by name, so that the token is not in the arguments that other users can see.
TOKEN=$(cat "$home/admin.token")
export TOKEN

call() {
  grpcurl -plaintext -expand-headers -H 'authorization: Bearer ${TOKEN}' -d "$2" "$(cat "$home/address")" "berth.v1.$1"
}

call ResourceService/Apply '{"resources": [{"pod": {
  "metadata": {"name": "greeter"},
  "spec": {"restartPolicy": "Never", "containers": [{"name": "main", "command": ["echo", "Hello from a pod"]}]}
}}]}'

# A watch never ends by itself, so a script is better off asking again.
while pod=$(call ResourceService/Get '{"name": {"kind": "Pod", "name": "greeter"}}'); do
  case $pod in *'"phase": "Succeeded"'* | *'"phase": "Failed"'*) break ;; esac
  sleep 0.2
done

# JSON has bytes in base64.
call PodService/Logs '{"name": "greeter"}' | sed -n 's/.*"data": "\(.*\)"/\1/p' | base64 -d

call ResourceService/Delete '{"names": [{"kind": "Pod", "name": "greeter"}]}'

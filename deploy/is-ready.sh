#!/bin/bash
# A health check for the image, which has no curl. Starting Node this often would be most of an idle cluster's work.
exec 3<>"/dev/tcp/127.0.0.1/${BERTH_MONITOR_PORT:?is not set}" || exit 1
printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3
read -r _ status _ <&3
[ "$status" = 200 ]

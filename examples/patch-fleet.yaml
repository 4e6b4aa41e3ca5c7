# Upgrades the packages of every Debian or Ubuntu node labelled patch=apt, a few at a time, with its pods moved away.
#
#   berth run -f examples/patch-fleet.yaml --dry-run
#   berth run -f examples/patch-fleet.yaml
#
# An operation runs once, so give each round of patching a name of its own.
apiVersion: berth/v1
kind: Operation
metadata:
  name: patch-fleet
spec:
  nodeSelector:
    matchLabels: { patch: apt }
  queue: patching # never two of these at once
  timeoutSeconds: 28800
  backoffLimit: 0
  steps:
    # Everywhere at once, since it disturbs nothing.
    - name: download
      repeatable: true
      retries: 2
      expirySeconds: 120
      ignoreErrors: true # a node that is offline now can still download during its upgrade
      commands:
        - exec: [apt-get, update, -q]
        - exec: [apt-get, upgrade, -qy, --download-only]

    - name: upgrade
      waves: { canary: 1, size: 5%, maxFailures: 2% }
      drain: { timeoutSeconds: 900 }
      timeoutSeconds: 1800
      # A reboot interrupts the step. It then runs again, finds nothing left to do, and goes on to the check.
      repeatable: true
      before:
        - exec: [dpkg, --configure, -a]
      commands:
        - script: DEBIAN_FRONTEND=noninteractive apt-get upgrade -qy -o Dpkg::Options::=--force-confold
        - script: |
            if [ -e /run/reboot-required ]; then
              trap '' TERM # so that the shutdown is not taken for a failure
              systemctl reboot
              sleep 600
            fi
      after:
        - exec: [systemctl, is-system-running, --wait]

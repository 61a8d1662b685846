# Switches' counters for railwright. Put your own switches under `targets`, and then run:
#
#   GNMIC_USERNAME=... GNMIC_PASSWORD=... gnmic --config gnmic.yaml subscribe
#   railwright agent --switches http://127.0.0.1:9804/metrics
#
# The paths are those of openconfig-interfaces, openconfig-if-ethernet and openconfig-lldp. The agent takes
# the leaves that it knows, so a switch may lack some.

tls-ca: /etc/railwright/switches-ca.pem
encoding: json_ietf

# Name each as LLDP does. Its domain and port are dropped.
targets:
  leaf0.example.com:6030:
  spine0.example.com:6030:

# Each is a request of its own, so a switch that refuses one still answers the others.
subscriptions:
  ports:
    paths:
      - /interfaces/interface/state/counters
      - /interfaces/interface/state/oper-status
    mode: stream
    stream-mode: sample
    sample-interval: 2s  # at most half of the controller's --window
  ethernet:
    paths:
      - /interfaces/interface/ethernet/state/counters
    mode: stream
    stream-mode: sample
    sample-interval: 2s
  neighbours:
    paths:
      - /lldp/interfaces/interface/neighbors/neighbor/state/system-name
      - /lldp/interfaces/interface/neighbors/neighbor/state/port-id
    mode: stream
    stream-mode: sample  # what is sent only on a change would expire
    sample-interval: 10s

outputs:
  railwright:
    type: prometheus
    listen: 127.0.0.1:9804
    path: /metrics
    expiration: 30s          # a switch that falls silent loses its lease after this
    strings-as-labels: true  # for oper-status and the neighbours
    export-timestamps: true  # which tell a port's new status from the one that has not yet expired

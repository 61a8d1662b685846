# Build an image with railwright[watch] and your NICs' and accelerators' tools, and name it below. Then:
#   railwright certificates certs --controller controller --agent 'node[1-64]' --operator alice
#   kubectl apply -f kubernetes.yml
#   kubectl -n railwright create secret generic controller-tls --from-file=certs/controller/controller
# Copy certs/agent/NODE to /etc/railwright/tls/agent on each node. One secret for all of them would let
# every node speak for every other.
apiVersion: v1
kind: Namespace
metadata:
  name: railwright
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: Service
metadata: {name: controller, namespace: railwright}
spec:
  selector: {app: railwright-controller}
  ports:
    - {name: grpc, port: 7460}
    - {name: web, port: 7462}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: controller, namespace: railwright}
spec:
  serviceName: controller
  replicas: 1  # more need --etcd
  selector:
    matchLabels: {app: railwright-controller}
  template:
    metadata:
      labels: {app: railwright-controller}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 7460, fsGroup: 7460}
      containers:
        - name: controller
          image: registry.example.com/railwright
          command: [railwright, controller]
          args:
            - --listen=0.0.0.0:7460
            - --web=0.0.0.0:7462
            - --tls=/etc/railwright/tls/controller
            - --state=/var/lib/railwright-controller
          readinessProbe:
            tcpSocket: {port: 7460}
          resources:
            requests: {cpu: 1, memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/railwright/tls/controller, readOnly: true}
            - {name: state, mountPath: /var/lib/railwright-controller}
      volumes:
        - name: tls
          secret: {secretName: controller-tls, defaultMode: 288}  # 0440
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: railwright}
spec:
  selector:
    matchLabels: {app: railwright-agent}
  template:
    metadata:
      labels: {app: railwright-agent}
    spec:
      automountServiceAccountToken: false
      hostNetwork: true  # for the node's NICs
      hostPID: true  # to see whether a rank has stopped
      dnsPolicy: ClusterFirstWithHostNet
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: registry.example.com/railwright
          command: [railwright, agent]
          args:
            - --controller=controller.railwright.svc:7460
            - --host=$(NODE_NAME)
            - --tls=/etc/railwright/tls/agent
            - --state=/var/lib/railwright
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext: {privileged: true}  # for the devices that the vendors' tools open
          volumeMounts:
            - {name: tls, mountPath: /etc/railwright/tls/agent, readOnly: true}
            - {name: state, mountPath: /var/lib/railwright}
      volumes:
        - name: tls
          hostPath: {path: /etc/railwright/tls/agent, type: Directory}
        # Jobs mount this too, for the hook's socket.
        - name: state
          hostPath: {path: /var/lib/railwright, type: DirectoryOrCreate}

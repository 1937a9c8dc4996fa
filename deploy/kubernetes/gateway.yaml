apiVersion: v1
kind: Service
metadata:
  name: keyleash
spec:
  # Fixed, because agents have no DNS. It must be a free address in your cluster's service range.
  clusterIP: 10.96.0.77
  selector: { app: keyleash }
  ports:
    - { name: gateway, port: 7700 }
    - { name: console, port: 7701 }
---
apiVersion: v1
kind: Service
metadata:
  name: keyleash-nodes
spec:
  clusterIP: None
  # Prometheus must see the nodes that are not ready, too.
  publishNotReadyAddresses: true
  selector: { app: keyleash }
  ports:
    - { name: console, port: 7701 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keyleash
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: keyleash }
---
# Each node keeps its own audit chain and record of kills, so each has a volume that outlasts it.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keyleash
spec:
  serviceName: keyleash-nodes
  replicas: 2
  persistentVolumeClaimRetentionPolicy: { whenDeleted: Retain, whenScaled: Retain }
  selector:
    matchLabels: { app: keyleash }
  template:
    metadata:
      labels: { app: keyleash }
    spec:
      automountServiceAccountToken: false
      # They would set variables whose names start with KEYLEASH_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Otherwise every mount would make the home's keys readable by the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: keyleash }
      containers:
        - name: keyleash
          image: keyleash
          envFrom:
            - secretRef: { name: gateway }
          env:
            - { name: KEYLEASH_DRAIN, value: 5s }
            - { name: KEYLEASH_GRACE, value: 60s }
            # The system's roots, and this deployment's own certificate for the command line.
            - { name: SSL_CERT_DIR, value: /etc/ssl/certs }
            - { name: SSL_CERT_FILE, value: /etc/keyleash/tls/tls.crt }
          ports:
            - { name: gateway, containerPort: 7700 }
            - { name: console, containerPort: 7701 }
          startupProbe:
            httpGet: { path: /healthz, port: gateway, scheme: HTTPS }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: gateway, scheme: HTTPS }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: gateway, scheme: HTTPS }
            periodSeconds: 2
            failureThreshold: 2
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: home, mountPath: /var/lib/keyleash }
            - { name: policy, mountPath: /etc/keyleash/policy, readOnly: true }
            - { name: tls, mountPath: /etc/keyleash/tls, readOnly: true }
      volumes:
        - name: policy
          configMap: { name: policy }
        - name: tls
          secret: { secretName: tls }
  volumeClaimTemplates:
    - metadata:
        name: home
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }

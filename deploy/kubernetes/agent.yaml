# The relay alone holds the agent's identity and token. The agent gets proxy variables and a CA.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  selector:
    matchLabels: { app: agent }
  template:
    metadata:
      labels: { app: agent }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostAliases:
        # kustomization.yaml fills in the Service's address.
        - { ip: 0.0.0.0, hostnames: [keyleash] }
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: relay
          image: keyleash
          restartPolicy: Always
          args: [relay, --dir, /run/keyleash]
          envFrom:
            - secretRef: { name: agent }
          env:
            - { name: KEYLEASH_GATEWAY, value: "https://keyleash:7700" }
            - { name: KEYLEASH_AGENT, value: example }
            - { name: SSL_CERT_FILE, value: /etc/keyleash/tls/tls.crt }
          startupProbe:
            exec:
              command: [test, -f, /run/keyleash/env]
            periodSeconds: 1
            failureThreshold: 30
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 256Mi }
          securityContext:
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: relay, mountPath: /run/keyleash }
            - { name: certificate, mountPath: /etc/keyleash/tls, readOnly: true }
      containers:
        # Put your own image and arguments here.
        - name: agent
          image: curlimages/curl:8.11.1
          command: [sh, -c, '. /run/keyleash/env && exec "$@"', agent]
          args: [sh, -c, "while curl -sS https://billing.example.test/v1/invoices/1; do sleep 60; done"]
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsUser: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: relay, mountPath: /run/keyleash, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: relay
          emptyDir: { medium: Memory, sizeLimit: 8Mi }
        - name: certificate
          configMap: { name: certificate }
        - name: scratch
          emptyDir: {}

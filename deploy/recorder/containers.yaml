# The overlay's ConfigMap `kube-extender-recorder` sets SCHEDULER_CONFIG to the path of the scheduler's config.
# The ports are not the usual ones, which an extender in the same pod may well have.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
spec:
  template:
    spec:
      initContainers:
        # Calls are routed by position, so the proxy and the scheduler must agree for as long as the pod lives.
        # Each reads a copy, which a later edit of the ConfigMap does not reach.
        - name: rewrite-config
          image: kube-extender:0.1.0
          command:
            - sh
            - -ec
            - |
              cat "$SCHEDULER_CONFIG" > /run/kube-extender/original.yaml
              kube-extender rewrite-config /run/kube-extender/original.yaml --port=18888 > /run/kube-extender/scheduler.yaml
          envFrom:
            - configMapRef: {name: kube-extender-recorder}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
        # As an init container that keeps running, it listens before the scheduler starts, and stops after it.
        - name: kube-extender
          restartPolicy: Always
          image: kube-extender:0.1.0
          args:
            - serve
            - --in-cluster
            - --record-cluster
            - --listen=127.0.0.1:18888
            - --probe-listen=[$(POD_IP)]:18889
            - --proxy=/run/kube-extender/original.yaml
          envFrom:
            - configMapRef: {name: kube-extender-recorder}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: KUBE_EXTENDER_STORE, value: /var/lib/kube-extender/calls.db} # `kubectl exec` gets it too.
            - {name: TMPDIR, value: /var/lib/kube-extender}
          ports:
            - {name: recorder, containerPort: 18889}
          # Forwarding needs no cluster cache, so the scheduler must not wait for /readyz.
          startupProbe:
            httpGet: {path: /healthz, port: recorder}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: recorder}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: recorder}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 2Gi} # Explaining a past attempt loads the cluster in a second process.
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: kube-extender-config
          emptyDir: {medium: Memory, sizeLimit: 16Mi} # A config may hold a private key.
        - name: kube-extender-log
          emptyDir: {sizeLimit: 2Gi} # Keep it well above the store's size, 1Gi: beyond it the pod is evicted.

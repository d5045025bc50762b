apiVersion: apps/v1
kind: Deployment
metadata:
  name: scanside
spec:
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    spec:
      automountServiceAccountToken: false
      # Service links would set SCANSIDE_PORT to a URL.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: scanside
      containers:
        - name: scanside
          image: scanside
          ports:
            - name: http
              containerPort: 8000
          env:
            - name: SCANSIDE_API_KEY
              valueFrom:
                secretKeyRef:
                  name: scanside
                  key: api-key
            # A pod sees all of its node's cores, and would be throttled if it used them.
            - name: SCANSIDE_THREADS
              valueFrom:
                resourceFieldRef:
                  resource: limits.cpu
            # Traffic still arrives for a moment after SIGTERM, until every node has heard.
            - name: SCANSIDE_DRAIN_DELAY_S
              value: "5"
          resources:
            requests:
              cpu: "2"
              memory: 16Gi
            limits:
              cpu: "4"
              memory: 16Gi
          startupProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/scanside}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state
          emptyDir: {sizeLimit: 512Mi}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: scanside
spec:
  # A spool has one owner at a time, and a series must arrive whole at one node.
  replicas: 1
  strategy:
    $patch: replace
    type: Recreate
  template:
    spec:
      securityContext:
        # Else every start would open the spool's files to the group.
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: scanside
          ports:
            - name: dicom
              containerPort: 11112
          env:
            - name: SCANSIDE_SITE
              value: /etc/scanside/site.toml
          volumeMounts:
            - {name: site, mountPath: /etc/scanside, readOnly: true}
      volumes:
        - name: site
          configMap: {name: scanside-site}
        - name: state
          emptyDir: null
          persistentVolumeClaim: {claimName: scanside}

apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: scanside
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: v1
kind: Service
metadata:
  name: scanside-dicom
spec:
  type: NodePort
  # Keeps the console's own address, which the site file's `addresses` checks.
  externalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: scanside
  ports:
    - name: dicom
      port: 11112
      targetPort: dicom
      nodePort: 31112

apiVersion: v1
kind: Pod
metadata:
  name: radio
spec:
  schedulerName: isolcpuset
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:stable
      command: [sh, -c, "grep Cpus_allowed_list /proc/self/status; env | grep ISOLCPUSET; sleep 3600"]
      resources:
        limits: {isolcpuset.io/cpu: 2, isolcpuset.io/nic: 1}

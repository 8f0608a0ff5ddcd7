apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
registerWithTaints: [{key: bootc.dev/os-not-ready, effect: NoSchedule}]
# It renews four times in this span, and the testbed gives a node up after 10 s.
nodeLeaseDurationSeconds: 12
# Nothing can reach the guest, and there is no pod network.
enableServer: false
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
# The testbed's API server goes without these.
featureGates: {DynamicResourceAllocation: false, WatchListClient: false}

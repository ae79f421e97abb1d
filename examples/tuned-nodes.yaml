# Node groups that use the launch template in depth, each with its own security group and rights.
apiVersion: drover/v1
kind: Cluster
metadata:
  name: tuned

controlPlane:
  version: "1.34"
  endpoint: public

network:
  vpcId: vpc-0a1b2c3d4e5f60718
  privateSubnets: [subnet-0a1b2c3d4e5f60711, subnet-0a1b2c3d4e5f60712, subnet-0a1b2c3d4e5f60713]

access:
  admins: [arn:aws:iam::111122223333:role/Admin]

nodeGroups:
  - name: search
    instanceTypes: [m5d.2xlarge]
    minSize: 1
    maxSize: 4
    releaseVersion: 1.34.1-20261202
    labels: { workload: search }
    tags: { CostCentre: search }
    rotation: { budget: 25% }

    preBootstrapCommands:
      - echo 'vm.max_map_count = 262144' > /etc/sysctl.d/90-search.conf
      - sysctl --system
    postBootstrapCommands:
      - logger "joined as $(hostname)"
    maxPodsPerNode: 35
    kubeletExtraConfig: { podPidsLimit: 4096 }

    volumeSize: 100
    volumeIOPS: 4000
    volumeThroughput: 250
    additionalVolumes:
      - { volumeName: /dev/xvdf, volumeSize: 500, volumeType: st1 }
      - { volumeName: /dev/sdb, virtualName: ephemeral0 }
    ebsOptimized: true

    cpuOptions: { coreCount: 4, threadsPerCore: 1 }
    capacityReservation: { preference: open }
    placement: { tenancy: default }
    enclaveEnabled: true
    enableDetailedMonitoring: true
    disableApiTermination: true
    metadataOptions: { hopLimit: 2 }
    networkInterfaces:
      - { description: Search traffic, ipv4AddressCount: 2 }

    ssh:
      publicKeyName: operators
      sourceSecurityGroupIds: [sg-0a1b2c3d4e5f60731]
    securityGroups:
      rules:
        - { direction: ingress, ports: 9300-9400, self: true, description: Between search nodes }
        - { direction: ingress, ports: 9200, cidrs: [10.0.0.0/16], description: Queries }
    iam:
      attachPolicyARNs: [arn:aws:iam::aws:policy/AmazonSSMManagedInstanceCore]

  # Spot prices and mixes are settings of a plain Auto Scaling group.
  - name: batch
    type: asg
    instanceTypes: [t3.large, t3a.large]
    spot: true
    instancesDistribution: { maxPrice: "0.05" }
    cpuCredits: unlimited
    minSize: 1
    maxSize: 10
    asgSuspendProcesses: [AZRebalance]
    taints:
      - { key: workload, value: batch, effect: NoSchedule }

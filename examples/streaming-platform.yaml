# A cluster for stateful brokers: a tainted core group, and a group for each zone and instance type, so that the
# autoscaler adds a node where a volume is.
apiVersion: drover/v1
kind: Cluster
metadata:
  name: streaming
  tags:
    Team: messaging
    cluster-name: streaming

controlPlane:
  version: "1.34"
  endpoint: public
  serviceIPv4CIDR: 172.24.0.0/16
  secretsEncryption: { createKey: true }
  logging:
    types: [api, audit, authenticator, controllerManager, scheduler]
  iam:
    attachPolicyARNs: [arn:aws:iam::aws:policy/AmazonEKSVPCResourceController]

network:
  vpcId: vpc-0a1b2c3d4e5f60718
  privateSubnets: [subnet-0a1b2c3d4e5f60711, subnet-0a1b2c3d4e5f60712, subnet-0a1b2c3d4e5f60713]
  publicSubnets: [subnet-0a1b2c3d4e5f60721, subnet-0a1b2c3d4e5f60722, subnet-0a1b2c3d4e5f60723]
  tagSubnets: true
  nodeSecurityGroups:
    rules:
      - { direction: ingress, protocol: all, self: true, description: Node to node }
      - { direction: egress, protocol: all, cidrs: [0.0.0.0/0, "::/0"], description: All egress }

access:
  admins: [arn:aws:iam::111122223333:role/Admin]

addons:
  - name: aws-ebs-csi-driver

kubernetes:
  namespaces:
    - { name: platform-system, labels: { istio.io/rev: stable } }
  # Encrypted gp3. Add `parameters: { kmsKeyId: ... }` for a key of your own.
  storageClasses:
    - name: platform-default
    - name: platform-ssd

nodeDefaults:
  maxSize: 5
  volumeSize: 100
  volumeIOPS: 3000
  ebsOptimized: true
  enableDetailedMonitoring: true
  rotation: { budget: 1 }
  preBootstrapCommands:
    - sysctl --write vm.max_map_count=262144

nodeGroups:
  - name: core
    instanceTypes: [m5.large]
    minSize: 1
    labels: { platform.example.com/size: small, platform.example.com/group: core }
    taints:
      - { key: platform.example.com/core, value: true, effect: NoSchedule }

  - name: brokers
    instanceTypes: [m5.xlarge, m5.2xlarge]
    availabilityZones: [us-east-1a, us-east-1b]
    perZone: true
    perInstanceType: true
    minSize: 0
    labels: { platform.example.com/size: medium }

  - name: tools
    instanceTypes: [m5.large]
    minSize: 1

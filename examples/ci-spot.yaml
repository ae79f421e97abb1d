# A cluster for CI: one small group for services, and spot groups that grow from zero for build agents.
apiVersion: drover/v1
kind: Cluster
metadata:
  name: ci
  tags:
    Environment: ci
    associated_service: eks/ci

controlPlane:
  version: "1.34"
  endpoint: public
  secretsEncryption: { createKey: true }

network:
  vpcId: vpc-0a1b2c3d4e5f60718
  privateSubnets: [subnet-0a1b2c3d4e5f60711, subnet-0a1b2c3d4e5f60712, subnet-0a1b2c3d4e5f60713]
  nodeSecurityGroups:
    rules:
      - { direction: egress, ports: 50000, cidrs: [0.0.0.0/0, "::/0"], description: Agents to the CI controller }
      - { direction: egress, ports: 80, cidrs: [0.0.0.0/0, "::/0"], description: Plain HTTP }

access:
  admins: [arn:aws:iam::111122223333:role/Admin]

iam:
  serviceAccounts:
    - { namespace: autoscaler, name: cluster-autoscaler, presets: [cluster-autoscaler] }

addons:
  - { name: coredns, version: v1.12.3-eksbuild.1 }
  - { name: kube-proxy, version: v1.34.0-eksbuild.2 }
  - { name: vpc-cni, version: v1.20.4-eksbuild.1 }
  - { name: aws-ebs-csi-driver, version: v1.51.1-eksbuild.1 }

nodeDefaults:
  maxLifetime: 7d

x-agents: &agents
  spot: true
  minSize: 0
  maxSize: 50
  volumeSize: 90
  volumeIOPS: 3000
  volumeThroughput: 125
  instanceTypes: [c5.4xlarge, c5a.4xlarge]

x-bom: &bom
  - { key: ci.example.com/bom, value: true, effect: NoSchedule }

nodeGroups:
  - name: services
    instanceTypes: [t3a.xlarge]
    minSize: 1
    maxSize: 2
    autoscaling: false
    labels: { node.kubernetes.io/lifecycle: normal }

  - name: builds
    <<: *agents
    labels: { node.kubernetes.io/lifecycle: spot, ci.example.com/density: 3 }
    tags: { ci.example.com/density: 3 }

  - name: builds-bom
    <<: *agents
    labels: { node.kubernetes.io/lifecycle: spot, ci.example.com/density: 3, ci.example.com/bom: true }
    tags: { ci.example.com/density: 3 }
    taints: *bom

  - name: builds-large
    <<: *agents
    instanceTypes: [m5.24xlarge, c5.24xlarge]
    maxSize: 15
    volumeSize: 575
    labels: { node.kubernetes.io/lifecycle: spot, ci.example.com/density: 23 }
    taints: *bom

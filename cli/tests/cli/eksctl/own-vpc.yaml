apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata:
  name: billing
  region: us-east-1
  version: 1.30
  tags: { account: 012345678901 }
vpc:
  id: vpc-0a1b2c3d
  clusterEndpoints: { publicAccess: yes, privateAccess: yes }
  subnets:
    private:
      left: { id: subnet-0a1b2c31 }
      right: { id: subnet-0a1b2c32 }
cloudWatch:
  clusterLogging: { enableTypes: ["*"] }
iamIdentityMappings:
  - { arn: "arn:aws:iam::111122223333:role/Admin", groups: ["system:masters"] }
accessConfig:
  accessEntries:
    - principalARN: arn:aws:iam::111122223333:role/Support
      accessPolicies:
        - policyARN: arn:aws:eks::aws:cluster-access-policy/AmazonEKSViewPolicy
          accessScope: { type: namespace, namespaces: [billing] }
iam:
  withOIDC: true
  serviceAccounts:
    - metadata: { name: cluster-autoscaler, namespace: kube-system }
      wellKnownPolicies: { autoScaler: true }
addons:
  - { name: coredns, version: latest, configurationValues: '{"replicaCount": 3}' }
managedNodeGroups:
  - name: api
    instanceType: m6i.large
    minSize: 2
    maxSize: 6
    desiredCapacity: 3
    privateNetworking: true
    disablePodIMDS: true
    volumeEncrypted: true
    subnets: [left]
    updateConfig: { maxUnavailablePercentage: 25 }
    ssh: { publicKeyName: ops, sourceSecurityGroupIds: [sg-0a1b2c3d] }
    preBootstrapCommands:
      - |
        echo "one: # two"
        echo three
nodeGroups:
  - name: batch
    minSize: 0
    maxSize: 20
    privateNetworking: true
    maxInstanceLifetime: 604800
    taints: { batch: "true:NoSchedule" }
    instancesDistribution:
      instanceTypes: [c6i.xlarge, c6a.xlarge]
      onDemandPercentageAboveBaseCapacity: 0
      maxPrice: 0.10
      spotInstancePools: 2

# A cluster whose API can be reached only from its VPC.
# Deploy the stack into that VPC first, with the parameters FunctionSubnets and FunctionSecurityGroup.
apiVersion: drover/v1
kind: Cluster
metadata:
  name: vault

controlPlane:
  version: "1.34"
  endpoint: private
  secretsEncryption: { createKey: true }
  logging:
    types: [api, audit, authenticator, controllerManager, scheduler]
    retentionDays: 365
  securityGroups:
    rules:
      - { direction: ingress, ports: 443, cidrs: [10.200.0.0/16], description: Operators on the VPN }

network:
  vpcId: vpc-0a1b2c3d4e5f60718
  privateSubnets: [subnet-0a1b2c3d4e5f60711, subnet-0a1b2c3d4e5f60712, subnet-0a1b2c3d4e5f60713]

access:
  admins: [arn:aws:iam::111122223333:role/Admin]

nodeGroups:
  - name: main
    amiFamily: Bottlerocket
    instanceTypes: [m5.large]
    minSize: 2
    maxSize: 4
    maxLifetime: 7d

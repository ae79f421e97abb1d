apiVersion: drover/v1
kind: Cluster
metadata:
  name: fieldvpc
controlPlane:
  version: "1.34"
  endpoint: public
  publicAccessCIDRs: [198.51.100.0/24]  # CreateCluster "publicAccessCidrs":["198.51.100.0/24"]
  secretsEncryption:
    createKey: true  # CreateCluster "keyArn":"arn:aws:kms:
network:
  cidr: 10.88.0.0/16  # CreateVpc "CidrBlock":"10.88.0.0/16"
  availabilityZones: [us-east-1a, us-east-1d]  # CreateSubnet "AvailabilityZone":"us-east-1d"
  singleNatGateway: true  # CreateNatGateway never us-east-1d
access:
  admins: [arn:aws:iam::111122223333:role/Admin]

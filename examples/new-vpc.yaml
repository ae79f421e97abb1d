# From an empty account to a cluster: Drover builds the VPC too.
apiVersion: drover/v1
kind: Cluster
metadata:
  name: starter
controlPlane:
  version: "1.34"
  endpoint: public
network:
  cidr: 10.42.0.0/16
  availabilityZones: [us-east-1a, us-east-1b]
access:
  admins: [arn:aws:iam::111122223333:role/Admin]
nodeGroups:
  - name: main
    instanceTypes: [m6g.large]
    minSize: 2
    maxSize: 6
    maxLifetime: 14d

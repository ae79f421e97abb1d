apiVersion: drover/v1
kind: Cluster
metadata:
  name: fieldown
controlPlane:
  version: "1.35"  # CreateCluster "version":"1.35"
  endpoint: private  # CreateCluster "endpointPublicAccess":false
  ipFamily: IPv6  # CreateCluster "ipFamily":"ipv6"
  supportType: standard  # CreateCluster "supportType":"STANDARD"
  deletionProtection: true  # CreateCluster "deletionProtection":true
  roleARN: arn:aws:iam::111122223333:role/Plane  # CreateCluster "roleArn":"arn:aws:iam::111122223333:role/Plane"
  secretsEncryption:
    keyARN: arn:aws:kms:us-east-1:111122223333:key/supplied  # CreateCluster key/supplied
network:
  vpcId: vpc-0a1b2c3d4e5f60718
  privateSubnets: [subnet-0a1b2c3d4e5f60711, subnet-0a1b2c3d4e5f60713]  # CreateCluster subnet-0a1b2c3d4e5f60713
access:
  admins: [arn:aws:iam::111122223333:role/Admin]

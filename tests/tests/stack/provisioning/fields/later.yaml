apiVersion: drover/v1
kind: Cluster
metadata:
  name: fielded
controlPlane:
  version: "1.34"
  endpoint: public
  disableDefaultAddons: true  # DeleteAddon "addonName":"kube-proxy"
network:
  vpcId: vpc-0a1b2c3d4e5f60718
  privateSubnets: [subnet-0a1b2c3d4e5f60711, subnet-0a1b2c3d4e5f60713]
access:
  admins: [arn:aws:iam::111122223333:role/Admin]
iam:
  withOIDC: false  # DeleteOpenIDConnectProvider oidc-provider/
nodeGroups:
  - name: apart
    instanceTypes: [m5.large]
    minSize: 0
    maxSize: 1
    securityGroups:
      attachIDs: [sg-0a1b2c3d4e5f60731]
    attachClusterSecurityGroup: false  # CreateLaunchTemplate "SecurityGroupIds":["sg-0a1b2c3d4e5f60731"]

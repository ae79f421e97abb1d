apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: { name: shop, region: eu-west-1, version: latest }
managedNodeGroups:
  - name: web
    desiredCapacity: 3
    volumesize: 40
    iam:
      withAddonPolicies: { autoScaler: true }
  - name: picked
    instanceSelector: { vCPUs: 2 }
nodeGroups:
  - name: old
    amiFamily: AmazonLinux2
    colour: blue
fargateProfiles:
  - name: jobs
    selectors: [{ namespace: jobs }]
